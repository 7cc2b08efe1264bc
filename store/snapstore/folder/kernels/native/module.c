/* The module `_native`. Its kernels hold no policy.
 * The file of the same name in ../pure has a twin of each and documents it; the same tests run on both. */

#include "shared.h"

static int add_kernels(PyObject *module) {
    PyMethodDef *tables[] = {
        comparison_kernels,
        file_kernels,
        git_index_kernels,
        tar_kernels,
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) return -1;
    }
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_kernels}, {0, NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
