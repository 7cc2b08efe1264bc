/* The loop over a Git index's entries. */

#include "shared.h"

#define INDEX_HEADER_SIZE 12
#define INDEX_STAT_SIZE 40
#define INDEX_HAS_MORE_FLAGS 0x40

/* Reads the entry at *position, which follows the name `last`. NULL without an error if it is cut short. */
static PyObject *next_index_name(Bytes index, int version, int id_size, Bytes last, Py_ssize_t *position) {
    Py_ssize_t start = *position + INDEX_STAT_SIZE + id_size, kept = 0;
    if (start >= index.size) return NULL;
    start += index.data[start] & INDEX_HAS_MORE_FLAGS ? 4 : 2;
    if (version == 4) {
        int64_t dropped = -1;
        for (int length = 0, has_more = 1; has_more; length++, start++) {
            if (length == 8 || start >= index.size) return NULL;
            dropped = (dropped + 1) << 7 | (index.data[start] & 0x7F);
            has_more = index.data[start] & 0x80;
        }
        kept = dropped < last.size ? last.size - (Py_ssize_t)dropped : 0;
    }
    const char *nul = start < index.size ? memchr(index.data + start, 0, (size_t)(index.size - start)) : NULL;
    if (nul == NULL) return NULL;
    Py_ssize_t end = nul - index.data;
    *position = version == 4 ? end + 1 : *position + ((end - *position + 8) & ~(Py_ssize_t)7);
    PyObject *name = PyBytes_FromStringAndSize(NULL, kept + end - start);
    if (name != NULL) {
        memcpy(PyBytes_AsString(name), last.data, (size_t)kept);
        memcpy(PyBytes_AsString(name) + kept, index.data + start, (size_t)(end - start));
    }
    return name;
}

static PyObject *index_names(PyObject *module, PyObject *args) {
    Bytes index, last = {"", 0};
    Py_ssize_t count, position = INDEX_HEADER_SIZE;
    int version;
    unsigned char id_size;
    if (!PyArg_ParseTuple(args, "y#nib", &index.data, &index.size, &count, &version, &id_size)) return NULL;
    PyObject *names = PyList_New(0);
    for (Py_ssize_t i = 0; names != NULL && i < count; i++) {
        PyObject *name = next_index_name(index, version, id_size, last, &position);
        if (name == NULL || PyList_Append(names, name) < 0) {
            if (!PyErr_Occurred()) PyErr_SetNone(PyExc_ValueError);
            Py_CLEAR(names);
        } else {
            PyBytes_AsStringAndSize(name, &last.data, &last.size);
        }
        Py_XDECREF(name);
    }
    return names == NULL ? NULL : Py_BuildValue("Nn", names, position);
}

PyMethodDef git_index_kernels[] = {
    {"index_names", index_names, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
