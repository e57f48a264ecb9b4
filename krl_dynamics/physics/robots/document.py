"""A robot file as one XML tree that names no other file, so that its parser can read nothing of its own accord."""

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from krl_dynamics.base.errors import FormulaError

MAX_BYTES = 10_000_000  # With all that it includes.
MAX_MESH_BYTES = 100_000_000
MAX_ELEMENTS = 50_000
MAX_DEPTH = 250

_SECTIONS = {"compiler", "option", "default", "asset", "worldbody", "actuator", "equality", "keyframe"}
_UNSEEN = {"light", "camera", "material", "texture", "hfield", "skin", "visual"}
_REFUSED = {
    **dict.fromkeys(["flexcomp", "composite", "flex"], "a deformable body"),
    **dict.fromkeys(["attach", "model"], "another model attached to it"),
    **dict.fromkeys(["fixed", "spatial"], "a tendon"),
    "plugin": "a plug-in",
}


class Folder:
    """The files beside and below a robot file."""

    def __init__(self, path: Path) -> None:
        self.path, self._spent = Path(os.path.realpath(path.parent)), dict[int, int]()

    def read(self, name: Path, limit: int) -> bytes:
        """A file that the robot file names. Those that are read under one `limit` share it."""
        target = Path(os.path.realpath(self.path / name))
        if not target.is_relative_to(self.path):
            raise FormulaError(f"It names {str(name)[:200]!r}, which is outside its folder. Copy that file in.")
        return self.read_named(target, limit)

    def read_named(self, path: Path, limit: int) -> bytes:
        """A file that the user names."""
        try:
            if not path.is_file():
                raise FormulaError(f"There is no file {str(path)[:200]!r}. Check the path.")
            with open(path, "rb") as file:
                content = file.read(limit + 1)
        except OSError as error:
            raise FormulaError(f"Cannot read {str(path)[:200]!r}: {error.strerror}. Check the path.") from None
        self._spent[limit] = self._spent.get(limit, 0) + len(content)
        if self._spent[limit] > limit:
            raise FormulaError(f"With {path.name}, it is over the limit of {limit:,} bytes. Use smaller files.")
        return content


class Document(NamedTuple):
    """What the dynamics depend on."""

    root: Element
    folder: Folder
    meshes: dict[str, Path]  # Each mesh's file, by the mesh's name.
    colliding: list[str]  # The links of a URDF that had collision shapes.


def read_document(path: Path) -> Document:
    """A URDF or MJCF file, with its includes in place and without what is only seen."""
    folder = Folder(path)
    root = _parsed(folder.read_named(path, MAX_BYTES), path.name)
    if root.tag not in ("robot", "mujoco"):
        raise FormulaError(f"Its root is <{root.tag[:60]}>. A URDF file has <robot>, and an MJCF file has <mujoco>.")
    if root.tag == "robot":
        return _urdf(root, folder)
    _include(root, folder, Path(), 0)
    for element in root.iter():
        if element.tag in _REFUSED and element not in root.findall("extension/plugin") + root.findall("sensor/plugin"):
            name = element.get("name") or element.get("prefix") or element.get("model") or element.tag
            raise FormulaError(
                f"It has {_REFUSED[element.tag]} ({name[:60]!r}), which cannot be simulated. Remove it: only a tree "
                "of rigid bodies on hinges and slides can."
            )
    root[:] = [section for section in root if section.tag in _SECTIONS]
    _count(root, 0)
    compiler = {key: value for element in root.findall("compiler") for key, value in element.attrib.items()}
    meshes = {}
    for mesh in root.findall("asset/mesh[@file]"):
        file = PurePosixPath(mesh.attrib["file"].replace("\\", "/"))
        within = compiler.get("meshdir", compiler.get("assetdir", ""))
        name = mesh.attrib.setdefault("name", file.stem)
        meshes[name] = Path(within, file.name if compiler.get("strippath") == "true" else file)
    _strip(root)
    return Document(root, folder, meshes, [])


def _urdf(root: Element, folder: Folder) -> Document:
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise FormulaError("It holds xacro macros. Expand them first, as in: xacro arm.urdf.xacro > arm.urdf")
    children: set[str | None] = set()
    for child in root.findall("joint/child"):
        if child.get("link") in children:
            raise FormulaError(
                f"The link {child.get('link')!r} has two parents, which makes a closed loop. Remove one of its joints: "
                "only a tree can be simulated."
            )
        children.add(child.get("link"))
    colliding = [link.get("name", "") for link in root.findall("link") if link.find("collision") is not None]
    root[:] = [element for element in root if element.tag in ("link", "joint", "mujoco")]
    for element in root:
        kept = {"link": ["inertial"], "mujoco": ["compiler", "option"]}.get(element.tag)
        element[:] = [child for child in element if kept is None or child.tag in kept]
    _count(root, 0)
    _strip(root)
    return Document(root, folder, {}, colliding)


def _parsed(content: bytes, name: str) -> Element:
    def refuse(entity: str, *_: object) -> None:
        raise FormulaError(f"{name} declares the XML entity {entity[:60]!r}. Entities are not expanded: write it out.")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = builder.start, builder.end, refuse
    try:
        parser.Parse(content, True)
    except FormulaError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise FormulaError(f"{name} is not valid XML: {error}. Correct it there.") from None
    return builder.close()


def _include(parent: Element, folder: Folder, within: Path, depth: int) -> None:
    """Replace each <include> by its file's elements. The name counts from the main file, or else from its own."""
    if depth > MAX_DEPTH:
        raise FormulaError(f"It is nested deeper than the limit of {MAX_DEPTH} levels. Does a file include itself?")
    children: list[Element] = []
    for child in parent:
        if child.tag != "include":
            _include(child, folder, within, depth + 1)
            children.append(child)
            continue
        name = Path(child.get("file", ""))
        name = name if os.path.lexists(folder.path / name) else within / name
        inner = _parsed(folder.read(name, MAX_BYTES), name.name)
        _include(inner, folder, name.parent, depth + 10)
        children += inner
    parent[:] = children


def _count(element: Element, depth: int) -> int:
    """How many elements it comes to once each <replicate> has made its copies."""
    if depth > MAX_DEPTH:
        raise FormulaError(f"It is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
    copies = element.get("count", "1").strip() if element.tag == "replicate" else "1"
    if not copies.isdecimal():
        raise FormulaError(f"A <replicate> has the count {copies[:30]!r}. Give it a whole number.")
    total = int(copies[:20]) * (1 + sum([_count(child, depth + 1) for child in element]))
    if total > MAX_ELEMENTS:
        raise FormulaError(f"It comes to over the limit of {MAX_ELEMENTS:,} elements. Use a smaller model.")
    return total


def _strip(root: Element) -> None:
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in _UNSEEN]
        for key in list(element.attrib):
            if key.startswith("file") or key.endswith("dir") or key == "material" or ":" in key:
                del element.attrib[key]
