"""An FMU's files: its description, its C source, and a binary for this computer if it has a compiler."""

import hashlib
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
import zipfile
from importlib.resources import files
from pathlib import Path

from krl_dynamics.base.errors import KRLError
from krl_dynamics.exporters import seal
from krl_dynamics.exporters.fmu.description import description_xml
from krl_dynamics.exporters.fmu.source import model_header
from krl_dynamics.exporters.fmu.variables import variables_of
from krl_dynamics.exporters.step import Step

_TEMPLATES = files("krl_dynamics.exporters") / "templates"
_FOLDER, _ENDING = {"win32": ("win64", ".dll"), "darwin": ("darwin64", ".dylib")}.get(sys.platform, ("linux64", ".so"))
_NO_GUID = "{guid}"


def fmu_bytes(step: Step, identifier: str) -> bytes:
    """The archive. It serves co-simulation, and model exchange too unless the model has dead time or events."""
    model, variables = step.model, variables_of(step.model)
    exchange = not (model.equations.delays or model.equations.events)
    header = model_header(step, variables, identifier, _NO_GUID, exchange)
    # The same model gets the same GUID, and any other gets another.
    guid = f"{{{uuid.UUID(bytes=hashlib.sha256(header.encode()).digest()[:16])}}}"
    sources = {
        f"{identifier}.c": (_TEMPLATES / "fmu.c").read_bytes(),
        "model.h": header.replace(f'GUID "{_NO_GUID}"', f'GUID "{guid}"').encode(),
    }
    contents = {"modelDescription.xml": description_xml(model, variables, identifier, guid, step.dt, exchange)}
    contents |= {f"sources/{name}": content for name, content in sources.items()}
    compiler = shlex.split(os.environ.get("CC") or "cc", posix=os.name == "posix")
    if shutil.which(compiler[0]):
        contents[f"binaries/{_FOLDER}/{identifier}{_ENDING}"] = _binary(compiler, sources, f"{identifier}.c")
    else:
        warnings.warn(
            f"There is no C compiler called {compiler[0]}, so the FMU holds only its source. Set CC to gcc or clang, "
            "or let the importing tool compile it.",
            stacklevel=3,
        )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.comment = seal.BLANK.encode()
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # With a fixed date, so that the bytes depend on the model alone.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _binary(compiler: list[str], sources: dict[str, bytes], main: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {**sources, "fmi2Functions.h": (_TEMPLATES / "fmi2Functions.h").read_bytes()}.items():
            Path(folder, name).write_bytes(content)
        command = [*compiler, "-std=c99", "-O1", "-shared", "-fPIC", main, "-o", f"binary{_ENDING}", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise KRLError(
                f"{compiler[0]} could not compile the FMU: {done.stderr.strip()[-400:]} "
                "Set CC to a compiler that takes gcc's options."
            )
        return Path(folder, f"binary{_ENDING}").read_bytes()
