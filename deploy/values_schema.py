"""Write the chart's values.schema.json: `python deploy/values_schema.py`.

A job's settings are named by petveil's own models, so Helm refuses a misspelt one before anything restarts.
"""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from petveil.settings import Settings
from petveil.settings.readers import Simulation

Schema = dict[str, Any]
SCHEMA_FILE = Path(__file__).parent / "chart" / "values.schema.json"


def table(*optional: str, **properties: Schema) -> Schema:
    """Helm drops a key that is set to null, and no template should meet that gap."""
    required = [name for name in properties if name not in optional]
    return {"type": "object", "additionalProperties": False, "properties": properties, "required": required}


def text(pattern: str = "") -> Schema:
    return {"type": "string", "pattern": pattern} if pattern else {"type": "string"}


def whole(lowest: int, highest: int = 2**31 - 1) -> Schema:
    return {"type": "integer", "minimum": lowest, "maximum": highest}


def array(item: Schema, at_least: int = 0) -> Schema:
    return {"type": "array", "items": item, "minItems": at_least}


def named(definition: str) -> Schema:
    return {"$ref": f"#/definitions/{definition}"}


def setting_names(model: type[BaseModel]) -> Schema:
    """Names only. petveil judges the values, which may be spelt in several ways."""
    kinds = {name: field.annotation for name, field in model.model_fields.items()}
    nested = {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, BaseModel)}
    return table(*kinds, **{name: setting_names(nested[name]) if name in nested else {} for name in kinds})


def definitions() -> Schema:
    relative_path = text(r"^(\.?[^/.][^/]*(/\.?[^/.][^/]*)*/?)?$")
    cpu = {"type": ["string", "number"], "pattern": r"^[0-9.]+m?$"}
    labels = {"type": "object", "additionalProperties": text()}
    selector = table("matchLabels", "matchExpressions", matchLabels=labels, matchExpressions=array({"type": "object"}))
    block = table("except", cidr=text(), **{"except": array(text())})
    peer = {"ipBlock": block, "namespaceSelector": selector, "podSelector": selector}
    port = table("protocol", "endPort", port={"type": ["integer", "string"]}, protocol=text(), endPort=whole(1))
    amounts = {"cpu": cpu, "memory": named("size"), "ephemeral-storage": named("size")}
    job = {
        "command": {"enum": ["audit", "deface", "simulate"]},
        "cohort": relative_path,
        "out": relative_path,
        "cron": text(r"^(|@[a-z]+|\S+( +\S+){4,5})$"),
        "timezone": text(r"^\S+$"),
        "settings": {"type": "object"},
    }
    return {
        "size": text(r"^[0-9.]+[MGTP]i?$"),
        "labels": labels,
        "url": text(r"^(s3://[^/]+.*)?$"),
        "input": table(claim=text(), subPath=relative_path, url=named("url")),
        "peer": table(*peer, **peer) | {"minProperties": 1},
        # A rule with no `to` would open the way to every address.
        "egress": array(table("ports", to=array(named("peer"), 1), ports=array(port))),
        "resources": table(requests=table(*amounts, **amounts), limits=table("cpu", "ephemeral-storage", **amounts)),
        "job": table(*(set(job) - {"command"}), **job)
        | {
            "type": ["object", "null"],
            "if": {"properties": {"command": {"const": "simulate"}}},
            "then": {"properties": {"settings": setting_names(Simulation)}},
            "else": {"properties": {"settings": setting_names(Settings)}},
        },
    }


def values_schema() -> Schema:
    resources, size, egress = named("resources"), named("size"), named("egress")
    address = text(r"^(https?://[^@]+)?$")  # no password in a URL
    values = table(
        "global",  # Helm adds it to a chart that is part of another
        **{"global": {"type": "object"}},
        image=table(
            repository=text(),
            tag=text(),
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=array(text()),
        ),
        cohort=named("input"),
        photos=named("input"),
        results=table(
            claim=text(),
            url=named("url"),
            size=size,
            storageClass=text(),
            accessMode={"enum": ["ReadWriteOnce", "ReadWriteMany"]},
        ),
        s3=table(secret=text(), endpoint=address, region=text(), caConfigMap=text(), egress=egress),
        jobs={
            "type": "object",
            "propertyNames": {"pattern": "^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$", "not": {"pattern": "-failed$"}},
            "additionalProperties": named("job"),
        },
        serve=table(resources=resources),
        workers=table(
            replicas=whole(0, 512), timeoutSeconds=whole(1), retries=whole(0, 10), scratchSize=size, resources=resources
        ),
        scheduler=table(tlsSecret=text(), resources=resources),
        prefect=table(
            secret=text(),
            external=table(apiUrl=address, egress=egress),
            ingress=table(host=text(), className=text(), tlsSecret=text(), annotations=named("labels")),
            allowFrom=array(named("peer")),
            resources=resources,
        ),
        postgresql=table(
            secret=text(),
            external=table(urlSecret=text(), egress=egress),
            image=text(r"^\S+$"),
            user=whole(1),
            size=size,
            storageClass=text(),
            resources=resources,
        ),
        networkPolicy=table(enabled={"type": "boolean"}, dns=array(named("peer"), 1)),
        pods=table(
            user=whole(1),
            group=whole(1),
            supplementalGroups=array(whole(0)),
            nodeSelector=named("labels"),
            tolerations=array({"type": "object"}),
        ),
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", **values, "definitions": definitions()}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(values_schema(), indent=1) + "\n")
