"""Users' text, JSON, YAML and XML files, each read in one place and within stated limits."""

import json
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, ClassVar

import yaml
from lxml import etree

from crossteach_trainers.errors import UserError

MB = 1 << 20
MOST_JSON_BYTES = 4096 * MB
MOST_TEXT_BYTES = 256 * MB  # lists of images
MOST_LABEL_BYTES = 16 * MB  # one image's labels, as text or XML
MOST_YAML_BYTES = 1 * MB
MOST_YAML_VALUES = 200_000  # with every alias written out


def read_bytes(path: Path | str, most: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - making a Path costs as much as the read
            if (size := file.seek(0, 2)) > most:
                raise UserError(f"{path} has {size / MB:,.1f} MB, and the limit for such a file is {most // MB:,} MB.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path | str, most: int = MOST_TEXT_BYTES) -> str:
    data = read_bytes(path, most)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start:,}). Save it as UTF-8.") from error


def read_lines(path: Path | str, most: int = MOST_TEXT_BYTES) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    lines = enumerate((line.strip() for line in read_text(path, most).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def read_json(path: Path, each_object: Callable[[dict[str, Any]], Any]) -> Any:
    """`each_object` may shrink objects as they are parsed, so that masks and polygons never pile up."""
    try:
        return json.loads(read_text(path, MOST_JSON_BYTES), object_hook=each_object)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def mentions(path: Path, *keys: str) -> bool:
    """Whether a JSON file has one of these keys near its start or end. It is not parsed, since it may be huge."""
    try:
        with path.open("rb") as file:
            start = file.read(MB)
            file.seek(max(file.tell(), file.seek(0, 2) - MB))
            sample = (start + file.read()).decode(json.detect_encoding(start), "ignore")
    except OSError:
        return False
    return any(f'"{key}"' in sample for key in keys)


def read_xml(path: Path | str) -> Any:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(path, MOST_LABEL_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{path} is not valid XML: {error.msg}.") from error
    declarations: Any = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise UserError(f"{path} declares XML entities, which are not read. Write their text in place.")
    return root


class _TextLoader(yaml.SafeLoader):
    """Every scalar but null stays text. YAML's own guesses make `1e-4` text and a class named `no` false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        pending, seen = [node], 0
        while pending:
            current = pending.pop()
            if isinstance(current, yaml.MappingNode):
                _refuse_repeated_keys(current)
                pending += [part for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += current.value
            if (seen := seen + 1) + len(pending) > MOST_YAML_VALUES:
                raise yaml.YAMLError(
                    f"with its aliases written out, it is over the limit of {MOST_YAML_VALUES:,} values"
                )
        return super().construct_document(node)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    keys = set()
    for key, _ in mapping.value:
        if isinstance(key.value, Hashable):
            if key.value in keys:
                raise yaml.YAMLError(f"{key.value!r} is given twice, the second time on line {key.start_mark.line + 1}")
            keys.add(key.value)


def parse_yaml(text: str, origin: Path | str) -> Any:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # from settings pasted out of a web page
    try:
        documents = [document for document in yaml.load_all(text, _TextLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise UserError(f"{origin} is not valid YAML{line}: {problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin} cannot be read as YAML: {error}.") from error
    if len(documents) > 1:
        raise UserError(f"{origin} holds {len(documents)} YAML documents, and one is expected.")
    return documents[0] if documents else None


def read_yaml(path: Path) -> dict[Any, Any]:
    content = parse_yaml(read_text(path, MOST_YAML_BYTES), path)
    if content is not None and not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return content or {}
