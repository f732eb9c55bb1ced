"""Spec files, from YAML text to atoms: source -> family -> typed records -> entry -> library."""
