"""Small projects with an extension. Each module's `answer()` gives 42."""

C_MODULE = """#include <Python.h>
{head}
static PyObject *answer(PyObject *self, PyObject *unused) {{ return PyLong_FromLong({value}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, NULL}}, {{NULL}}}};
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""
THROWS = """#include <stdexcept>
#include <string>
static long caught() {
    try { throw std::runtime_error(std::to_string(42)); }
    catch (const std::exception &error) { return std::stol(error.what()); }
}"""
CYTHON = """import numpy
cimport numpy
numpy.import_array()
def answer():
    cdef numpy.ndarray[numpy.int64_t] values = numpy.array([40, 2], "int64")
    return values[0] + values[1]
"""


def write_project(parent, name, requires, backend, files):
    (folder := parent / name).mkdir()
    (folder / "pyproject.toml").write_text(
        f'[build-system]\nrequires = {requires}\nbuild-backend = "{backend}"\n'
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
    )
    for path, text in files.items():
        (folder / path).write_text(text)
    return folder


def with_setuptools(parent, name, head="", value="42", suffix="c", options="", before=""):
    setup = (
        f"from setuptools import Extension, setup\n{before}\n"
        f"setup(ext_modules=[Extension({name!r}, ['module.{suffix}'], {options})])"
    )
    files = {"setup.py": setup, f"module.{suffix}": C_MODULE.format(name=name, head=head, value=value)}
    return write_project(parent, name, ["setuptools"], "setuptools.build_meta", files)


def in_c(parent):
    """It asks for this machine's CPU, x86's instructions and small pages, and counts on a signed char."""
    options = "extra_compile_args=['-march=native', '-msse2'], "
    options += "extra_link_args=['-Wl,-z,max-page-size=4096']"
    head = "#ifdef __AVX__\n#error tuned for the building machine\n#endif"
    return with_setuptools(parent, "in_c", head, "43 + (char)255", options=options)


def in_cxx(parent):
    return with_setuptools(parent, "in_cxx", THROWS, "caught()", "cpp")


def in_cython(parent):
    setup = (
        "import numpy\nfrom Cython.Build import cythonize\nfrom setuptools import Extension, setup\n"
        "extension = Extension('in_cython', ['in_cython.pyx'], include_dirs=[numpy.get_include()])\n"
        "setup(ext_modules=cythonize([extension]))"
    )
    files = {"setup.py": setup, "in_cython.pyx": CYTHON}
    return write_project(
        parent, "in_cython", ["setuptools", "cython", "numpy"], "setuptools.build_meta", files
    )


def with_libyaml(parent):
    value = "yaml_get_version_string() ? 42 : 0"
    return with_setuptools(parent, "with_libyaml", "#include <yaml.h>", value, options="libraries=['yaml']")


def with_cmake(parent):
    script = (
        "cmake_minimum_required(VERSION 3.18...4.1)\nproject(with_cmake C)\n"
        "find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)\n"
        "python_add_library(with_cmake MODULE module.c WITH_SOABI)\n"
        "install(TARGETS with_cmake DESTINATION .)\n"
    )
    files = {"CMakeLists.txt": script, "module.c": C_MODULE.format(name="with_cmake", head="", value=42)}
    return write_project(parent, "with_cmake", ["scikit-build-core"], "scikit_build_core.build", files)


def with_meson(parent):
    script = (
        "project('with_meson', 'c')\n"
        "import('python').find_installation(pure: false)"
        ".extension_module('with_meson', 'module.c', install: true)\n"
    )
    files = {"meson.build": script, "module.c": C_MODULE.format(name="with_meson", head="", value=42)}
    return write_project(parent, "with_meson", ["meson-python"], "mesonpy", files)
