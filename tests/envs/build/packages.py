"""Hand-made packages, and an index on loopback that serves them."""

import base64
import hashlib
import inspect
import struct
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from airflow_pyspark_hetero.envs.build.listing import file_holding

X86 = "py3-none-manylinux_2_17_x86_64"
ARM = "py3-none-manylinux_2_17_aarch64"
NEW_ARM = "py3-none-manylinux_2_28_aarch64"
SITE = "lib/python3.11/site-packages"


def make_wheel(folder, name, version="1.0", tag="py3-none-any", requires=(), files=None, scripts=""):
    import pathlib
    import zipfile

    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more"]
    contents = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {each}" for each in requires]) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    path = pathlib.Path(folder, f"{name}-{version}-{tag}.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in contents.items():
            wheel.writestr(member, content)
    return path


def make_project(folder, name, version="1.0", module="VALUE = 1\n", before_build="pass"):
    """A project with its own build backend, so that building it needs no index."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\n'
    )
    (folder / f"{name}.py").write_text(module)
    (folder / "backend.py").write_text(
        f"import os, subprocess\n{inspect.getsource(make_wheel)}\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        "    open('left-by-the-build', 'w').close()\n"
        f"    files = {{'{name}.py': open('{name}.py').read()}}\n"
        f"    {before_build}\n"
        f"    return make_wheel(folder, {name!r}, {version!r}, files=files).name\n"
    )
    return folder


def write_own_project(folder, value=1, version="1.0", requires=("dep",), files=None):
    """`mine`, with data and a command. Its build needs `tool`, and only the build tells what it requires."""
    module = f"import platform\nVALUE = {value}\ndef main(): print(platform.machine(), VALUE)\n"
    for path, text in {"mine/__init__.py": module, "mine/data.txt": "data", **(files or {})}.items():
        (folder / "src" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "src" / path).write_text(text)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(
        f"import pathlib, tool\n{inspect.getsource(make_wheel)}\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        "    paths = sorted(path for path in pathlib.Path('src').rglob('*') if path.is_file())\n"
        "    files = {str(path.relative_to('src')): path.read_text() for path in paths}\n"
        f"    more = dict(requires={requires!r}, files=files, scripts='my-command = mine:main')\n"
        f"    return make_wheel(folder, 'mine', {version!r}, **more).name\n"
    )
    return folder


def make_sdist(folder, name, version="1.0", **options):
    project = make_project(folder / "projects" / f"{name}-{version}", name, version, **options)
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as sdist:
        sdist.add(project, project.name)


def elf_header(architecture):
    machine = {"x86_64": 62, "aarch64": 183}[architecture]
    return struct.pack("<16sHH44x", b"\x7fELF\2\1\1", 3, machine)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def listing_of(files, owner="demo"):
    """From path to text, or to a ready entry."""
    return {
        path: file_holding(owner, content.encode()) if isinstance(content, str) else content
        for path, content in files.items()
    }


@contextmanager
def serve_index(folder, login=None, tls=None, max_age=600):
    """Yields the server, with `url` and the `requests` seen. Pages may be cached for `max_age` seconds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            kind, name = [*self.path.strip("/").split("/"), ""][:2]
            files = sorted(
                path for path in folder.glob(f"{name.replace('-', '_') or '*'}-*") if path.is_file()
            )
            if (
                login
                and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}"
            ):
                self.answer(401, b"")
            elif kind == "links" or (kind == "simple" and files):
                links = (
                    f'<a href="/files/{file.name}#sha256={sha256(file)}">{file.name}</a>' for file in files
                )
                self.answer(200, "".join(links).encode())
            elif kind == "files" and (folder / name).is_file():
                self.answer(200, (folder / name).read_bytes())
            elif self.path.endswith("/repodata.json"):  # an empty conda channel
                self.answer(200, b'{"packages": {}}')
            else:
                self.answer(404, b"")

        do_HEAD = do_GET

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", f"max-age={max_age}" if status == 200 else "no-store")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = (
            f"http{'s' if tls else ''}://{f'{login}@' if login else ''}127.0.0.1:{server.server_port}"
        )
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
