/* Compares the entries of two folders by their bytes, and releases the GIL once for a whole batch. */

#include "shared.h"

#include <stdlib.h>

/* Two such pieces stay in the CPU's cache between the read and the comparison. */
#define PIECE_SIZE (128 << 10)
#define INODE_SIZE 16

enum { UNPROVEN, EQUAL, FOLDERS, TOO_LARGE };

static PyObject *names_batch(PyObject *module, PyObject *args) {
    int root;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "iO!", &root, &PyTuple_Type, &tuple)) return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    Bytes *items = borrow_all(tuple);
    if (items == NULL) return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++)
        items[i] = read_names(open_below(root, items[i].data, (size_t)items[i].size));
    Py_END_ALLOW_THREADS
    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (results != NULL) {
            PyObject *names = items[i].data == NULL ? Py_NewRef(Py_None)
                                                    : PyBytes_FromStringAndSize(items[i].data, items[i].size);
            if (names == NULL || PyList_SetItem(results, i, names) < 0) Py_CLEAR(results);
        }
        free(items[i].data);
    }
    PyMem_Free(items);
    return results;
}

typedef struct {
    int old_folder, new_folder;
    Bytes avoided;
    long long largest;
    char *old_piece, *new_piece;
} Comparison;

static int is_avoided(Bytes avoided, const struct stat *found) {
    for (Py_ssize_t at = 0; at + INODE_SIZE <= avoided.size; at += INODE_SIZE) {
        if (get_number(avoided.data + at, 8) == (uint64_t)found->st_dev &&
            get_number(avoided.data + at + 8, 8) == (uint64_t)found->st_ino)
            return 1;
    }
    return 0;
}

static int same_bytes(const Comparison *job, int old, int new, off_t size) {
    /* Asking for more than is left shows a file that has grown. pread fails on a FIFO. */
    for (off_t done = 0; done <= size; done += PIECE_SIZE) {
        ssize_t expected = size - done < PIECE_SIZE ? (ssize_t)(size - done) : PIECE_SIZE;
        if (pread(old, job->old_piece, PIECE_SIZE, done) != expected ||
            pread(new, job->new_piece, PIECE_SIZE, done) != expected ||
            memcmp(job->old_piece, job->new_piece, (size_t)expected) != 0)
            return 0;
    }
    return 1;
}

static int same_file(const Comparison *job, const char *name, off_t size) {
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int old = openat(job->old_folder, name, flags);
    int new = old < 0 ? -1 : openat(job->new_folder, name, flags);
    int same = new >= 0 && same_bytes(job, old, new, size);
    if (old >= 0) close(old);
    if (new >= 0) close(new);
    return same;
}

static int same_link(const Comparison *job, const char *name) {
    ssize_t size = readlinkat(job->old_folder, name, job->old_piece, PIECE_SIZE);
    return size >= 0 && size < PIECE_SIZE &&
           readlinkat(job->new_folder, name, job->new_piece, PIECE_SIZE) == size &&
           memcmp(job->old_piece, job->new_piece, (size_t)size) == 0;
}

static char verdict_on(const Comparison *job, const char *name) {
    struct stat old, new;
    if (fstatat(job->old_folder, name, &old, AT_SYMLINK_NOFOLLOW) < 0 ||
        fstatat(job->new_folder, name, &new, AT_SYMLINK_NOFOLLOW) < 0 || (old.st_mode ^ new.st_mode) & S_IFMT ||
        is_avoided(job->avoided, &old) || is_avoided(job->avoided, &new))
        return UNPROVEN;
    if (S_ISDIR(old.st_mode)) return FOLDERS;
    if (S_ISLNK(old.st_mode)) return same_link(job, name) ? EQUAL : UNPROVEN;
    if (!S_ISREG(old.st_mode) || (old.st_mode ^ new.st_mode) & S_IXUSR || old.st_size != new.st_size)
        return UNPROVEN;
    if (old.st_size > job->largest) return TOO_LARGE;
    return same_file(job, name, old.st_size) ? EQUAL : UNPROVEN;
}

static char *compare_folder(Comparison *job, int old_root, int new_root, Bytes path, Bytes names, char *out) {
    job->old_folder = open_below(old_root, path.data, (size_t)path.size);
    job->new_folder = open_below(new_root, path.data, (size_t)path.size);
    int are_open = job->old_folder >= 0 && job->new_folder >= 0;
    const char *name = names.data, *end;
    for (; (end = memchr(name, '\0', (size_t)(names.data + names.size - name))) != NULL; name = end + 1)
        *out++ = are_open ? verdict_on(job, name) : UNPROVEN;
    if (job->old_folder >= 0) close(job->old_folder);
    if (job->new_folder >= 0) close(job->new_folder);
    return out;
}

static PyObject *compare_batch(PyObject *module, PyObject *args) {
    int old_root, new_root;
    PyObject *path_tuple, *name_tuple, *result = NULL;
    Comparison job;
    if (!PyArg_ParseTuple(args, "iiO!O!y#L", &old_root, &new_root, &PyTuple_Type, &path_tuple, &PyTuple_Type,
                          &name_tuple, &job.avoided.data, &job.avoided.size, &job.largest))
        return NULL;
    Py_ssize_t count = PyTuple_Size(path_tuple);
    if (PyTuple_Size(name_tuple) != count) return PyErr_Format(PyExc_ValueError, "names for each folder");
    Bytes *paths = borrow_all(path_tuple);
    Bytes *names = paths == NULL ? NULL : borrow_all(name_tuple);
    if (names != NULL) {
        /* The two pieces, and then the verdicts. Each name takes at least a byte. */
        size_t room = 2 * PIECE_SIZE;
        for (Py_ssize_t i = 0; i < count; i++) room += (size_t)names[i].size;
        if ((job.old_piece = PyMem_Malloc(room)) == NULL) {
            PyErr_NoMemory();
        } else {
            job.new_piece = job.old_piece + PIECE_SIZE;
            char *verdicts = job.new_piece + PIECE_SIZE, *end = verdicts;
            Py_BEGIN_ALLOW_THREADS
            for (Py_ssize_t i = 0; i < count; i++)
                end = compare_folder(&job, old_root, new_root, paths[i], names[i], end);
            Py_END_ALLOW_THREADS
            result = PyBytes_FromStringAndSize(verdicts, end - verdicts);
            PyMem_Free(job.old_piece);
        }
    }
    PyMem_Free(paths);
    PyMem_Free(names);
    return result;
}

PyMethodDef comparison_kernels[] = {
    {"names_batch", names_batch, METH_VARARGS, NULL},
    {"compare_batch", compare_batch, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
