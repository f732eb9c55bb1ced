"""Why results differ, which arithmetic gave a result, and how large an error can be."""
