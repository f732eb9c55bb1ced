"""The JSON Schema of spec files, for editors."""

from typing import Any

import msgspec

from mmaengine.spec.sections import SpecFile

_PLACEHOLDER = {"type": "string", "pattern": r"\$"}
_FACTOR = {
    "anyOf": [
        {"type": "object", "minProperties": 1, "maxProperties": 1},
        {"type": "array", "items": {"type": "object"}, "minItems": 1},
    ]
}
_IN_FAMILIES = ("AtomRecord", "ShapeRecord", "OperandRecord", "ScaleRecord", "SparseRecord", "LayoutRecord")


def _allow_placeholders(schema: dict[str, Any]) -> dict[str, Any]:
    for key in schema.keys() & {"items", "additionalProperties", "propertyNames"}:
        schema[key] = _allow_placeholders(schema[key])
    return {"anyOf": [schema, _PLACEHOLDER]}


def json_schema() -> dict[str, Any]:
    """It describes the plain spelling. The loader also takes quoted numbers and other letter cases."""
    schema = msgspec.json.schema(SpecFile)
    records = schema["$defs"]
    for name in _IN_FAMILIES:
        records[name]["properties"] = {
            key: _allow_placeholders(value) for key, value in records[name]["properties"].items()
        }
    records["ScheduleRecord"]["properties"]["options"]["additionalProperties"] = {"type": ["string", "number"]}
    records["AtomRecord"]["properties"]["for"] = {
        "description": "Factors, each {NAME: [values]} or a list of rows. Every combination is an atom.",
        "type": "array",
        "items": _FACTOR,
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
