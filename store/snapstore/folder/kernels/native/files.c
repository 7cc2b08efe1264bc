/* System-call loops over files, which release the GIL once for a whole batch. */

#include "shared.h"

#include <dirent.h>
#include <stdlib.h>

#ifdef __linux__
#include <sys/ioctl.h>
#define clone_content(source, target) ioctl(target, _IOW(0x94, 9, int), source) /* FICLONE */
#else
#define clone_content(source, target) -1
#endif

#define PROBE_HEADER_SIZE 13

static PyObject *open_folder(PyObject *module, PyObject *args) {
    int root, fd;
    Bytes path;
    if (!PyArg_ParseTuple(args, "iy#", &root, &path.data, &path.size)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    fd = open_below(root, path.data, (size_t)path.size);
    Py_END_ALLOW_THREADS
    if (fd < 0) return PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, PyTuple_GetItem(args, 1));
    return PyLong_FromLong(fd);
}

static int by_name(const void *one, const void *other) {
    return strcmp(*(char *const *)one, *(char *const *)other);
}

/* The same `count` NUL-ended names in byte order, in new memory. */
static char *sorted_names(char *names, size_t size, size_t count) {
    char **order = malloc((count + 1) * sizeof *order);
    char *sorted = order == NULL ? NULL : malloc(size + 1);
    if (sorted != NULL) {
        for (size_t i = 0; i < count; i++, names += strlen(names) + 1) order[i] = names;
        qsort(order, count, sizeof *order, by_name);
        char *end = sorted;
        for (size_t i = 0; i < count; i++) end = stpcpy(end, order[i]) + 1;
    }
    free(order);
    return sorted;
}

Bytes read_names(int fd) {
    Bytes result = {NULL, 0};
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (folder == NULL) {
        if (fd >= 0) close_keeping_errno(fd);
        return result;
    }
    rewinddir(folder);
    char *names = NULL;
    size_t size = 0, room = 0, count = 0;
    for (;;) {
        errno = 0;
        struct dirent *entry = readdir(folder);
        if (entry == NULL) {
            if (errno == 0) result = (Bytes){sorted_names(names, size, count), (Py_ssize_t)size};
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        size_t length = strlen(entry->d_name) + 1;
        if (size + length > room) {
            room = 2 * (size + length) + 512;
            char *larger = realloc(names, room);
            if (larger == NULL) break;
            names = larger;
        }
        memcpy(names + size, entry->d_name, length);
        size += length;
        count++;
    }
    int error = errno;
    free(names);
    closedir(folder);
    errno = error;
    return result;
}

static PyObject *names_in(PyObject *module, PyObject *args) {
    int folder;
    Bytes joined;
    if (!PyArg_ParseTuple(args, "i", &folder)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    joined = read_names(fcntl(folder, F_DUPFD_CLOEXEC, 0));
    Py_END_ALLOW_THREADS
    if (joined.data == NULL) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *names = PyList_New(0);
    for (char *at = joined.data; names != NULL && at < joined.data + joined.size; at += strlen(at) + 1) {
        PyObject *name = PyBytes_FromString(at);
        if (name == NULL || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    free(joined.data);
    return names;
}

static PyObject *stat_batch(PyObject *module, PyObject *args) {
    int folder;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "iO!", &folder, &PyTuple_Type, &tuple)) return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    Bytes *names = borrow_all(tuple);
    if (names == NULL) return NULL;
    PyObject *stats = PyBytes_FromStringAndSize(NULL, count * STAT_SIZE);
    if (stats != NULL) {
        char *out = PyBytes_AsString(stats);
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++, out += STAT_SIZE) {
            struct stat found;
            if (fstatat(folder, names[i].data, &found, AT_SYMLINK_NOFOLLOW) == 0) {
                pack_stat(out, &found);
            } else {
                memset(out, 0, STAT_SIZE);
                put_number(out + 4, (uint64_t)errno, 8);
            }
        }
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(names);
    return stats;
}

static PyObject *stat_column(Bytes stats, int offset, int size) {
    PyObject *column = PyList_New(stats.size / STAT_SIZE);
    for (Py_ssize_t i = 0; column != NULL && i < stats.size / STAT_SIZE; i++) {
        PyObject *value = PyLong_FromUnsignedLongLong(get_number(stats.data + i * STAT_SIZE + offset, size));
        if (value == NULL || PyList_SetItem(column, i, value) < 0) Py_CLEAR(column);
    }
    return column;
}

static PyObject *stat_columns(PyObject *module, PyObject *args) {
    Bytes stats;
    unsigned long long latest = 0;
    if (!PyArg_ParseTuple(args, "y#", &stats.data, &stats.size)) return NULL;
    if (stats.size % STAT_SIZE) return PyErr_Format(PyExc_ValueError, "a stat is cut short");
    for (Py_ssize_t start = 0; start < stats.size; start += STAT_SIZE) {
        uint64_t mtime = get_number(stats.data + start + 20, 8), ctime = get_number(stats.data + start + 28, 8);
        if (mtime > latest) latest = mtime;
        if (ctime > latest) latest = ctime;
    }
    PyObject *modes = stat_column(stats, 0, 4);
    PyObject *sizes = modes == NULL ? NULL : stat_column(stats, 4, 8);
    return Py_BuildValue("NNK", modes, sizes, latest);
}

static int probe_holds(int root, Bytes probe) {
    if (probe.size < PROBE_HEADER_SIZE) return 0;
    uint64_t path_size = get_number(probe.data + 1, 4);
    uint64_t names_size = get_number(probe.data + 5, 4);
    uint64_t count = get_number(probe.data + 9, 4);
    if (PROBE_HEADER_SIZE + path_size + names_size + (count + 1) * STAT_SIZE > (uint64_t)probe.size) return 0;
    const char *path = probe.data + PROBE_HEADER_SIZE;
    const char *name = path + path_size;
    const char *names_end = name + names_size;
    const char *expected = names_end;

    int folder = open_below(root, path, path_size);
    if (folder < 0) return 0;
    int holds = descriptor_matches(folder, expected);
    for (uint64_t i = 0; holds && i < count; i++) {
        struct stat found;
        const char *end = memchr(name, '\0', (size_t)(names_end - name));
        expected += STAT_SIZE;
        holds = end != NULL && fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
                stat_equals(&found, expected);
        if (holds) name = end + 1;
    }
    close(folder);
    return holds;
}

static PyObject *check_batch(PyObject *module, PyObject *args) {
    int root;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "iO!", &root, &PyTuple_Type, &tuple)) return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    Bytes *probes = borrow_all(tuple);
    if (probes == NULL) return NULL;
    PyObject *answers = PyBytes_FromStringAndSize(NULL, count);
    if (answers != NULL) {
        char *out = PyBytes_AsString(answers);
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) out[i] = (char)probe_holds(root, probes[i]);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(probes);
    return answers;
}

static int read_exactly(OpenFolder *folder, const char *path, Bytes content, const char *expected) {
    int fd = open_file(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0) return 0;
    Py_ssize_t done = 0;
    while (done < content.size) {
        /* pread fails on a FIFO that has taken the file's place, where read would consume it. */
        ssize_t got = pread(fd, content.data + done, (size_t)(content.size - done), done);
        if (got <= 0) break;
        done += got;
    }
    int whole = done == content.size && descriptor_matches(fd, expected);
    close(fd);
    return whole;
}

static PyObject *read_batch(PyObject *module, PyObject *args) {
    OpenFolder folder = {.fd = -1};
    PyObject *tuple, *results = NULL;
    Bytes stats;
    if (!PyArg_ParseTuple(args, "iO!y#", &folder.root, &PyTuple_Type, &tuple, &stats.data, &stats.size))
        return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (stats.size != count * STAT_SIZE) return PyErr_Format(PyExc_ValueError, "one stat for each path");
    Bytes *paths = borrow_all(tuple);
    if (paths == NULL) return NULL;
    Bytes *contents = PyMem_Calloc((size_t)count + 1, sizeof *contents);
    results = contents == NULL ? PyErr_NoMemory() : PyList_New(count);
    for (Py_ssize_t i = 0; results != NULL && i < count; i++) {
        contents[i].size = (Py_ssize_t)get_number(stats.data + i * STAT_SIZE + 4, 8);
        PyObject *content = PyBytes_FromStringAndSize(NULL, contents[i].size);
        if (content == NULL) {
            Py_CLEAR(results);
        } else {
            contents[i].data = PyBytes_AsString(content);
            PyList_SetItem(results, i, content);
        }
    }
    if (results != NULL) {
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            if (!read_exactly(&folder, paths[i].data, contents[i], stats.data + i * STAT_SIZE))
                contents[i].data = NULL;
        }
        close_folder(&folder);
        Py_END_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) {
            if (contents[i].data == NULL) PyList_SetItem(results, i, Py_NewRef(Py_None));
        }
    }
    PyMem_Free(paths);
    PyMem_Free(contents);
    return results;
}

static int create_file(OpenFolder *folder, const char *path, Bytes content, int executable, char *stat_out) {
    int fd = open_file(folder, path, O_WRONLY | O_CREAT | O_EXCL, executable ? 0777 : 0666);
    if (fd < 0) return 0;
    Py_ssize_t done = 0;
    while (done < content.size) {
        ssize_t written = write(fd, content.data + done, (size_t)(content.size - done));
        if (written < 0 && errno != EINTR) break;
        if (written > 0) done += written;
    }
    struct stat found;
    if (done < content.size || fstat(fd, &found) < 0) {
        close_keeping_errno(fd);
        return 0;
    }
    pack_stat(stat_out, &found);
    return close(fd) == 0;
}

static void release_views(Py_buffer *views, Py_ssize_t count) {
    for (Py_ssize_t i = 0; views != NULL && i < count; i++) PyBuffer_Release(&views[i]);
    PyMem_Free(views);
}

static Py_buffer *view_all(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Py_buffer *views = PyMem_Calloc((size_t)count + 1, sizeof *views);
    if (views == NULL) return (Py_buffer *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyObject_GetBuffer(PyTuple_GetItem(tuple, i), &views[i], PyBUF_SIMPLE) < 0) {
            release_views(views, i);
            return NULL;
        }
    }
    return views;
}

static PyObject *create_batch(PyObject *module, PyObject *args) {
    OpenFolder folder = {.fd = -1};
    PyObject *path_tuple, *content_tuple;
    Bytes executable;
    if (!PyArg_ParseTuple(args, "iO!O!y#", &folder.root, &PyTuple_Type, &path_tuple, &PyTuple_Type,
                          &content_tuple, &executable.data, &executable.size))
        return NULL;
    Py_ssize_t count = PyTuple_Size(path_tuple), done = 0;
    if (PyTuple_Size(content_tuple) != count || executable.size != count)
        return PyErr_Format(PyExc_ValueError, "one content and one flag for each path");
    Bytes *paths = borrow_all(path_tuple);
    Py_buffer *contents = paths == NULL ? NULL : view_all(content_tuple);
    PyObject *stats = contents == NULL ? NULL : PyBytes_FromStringAndSize(NULL, count * STAT_SIZE);
    if (stats != NULL) {
        char *out = PyBytes_AsString(stats);
        Py_BEGIN_ALLOW_THREADS
        for (; done < count; done++) {
            Bytes content = {contents[done].buf, contents[done].len};
            if (!create_file(&folder, paths[done].data, content, executable.data[done], out + done * STAT_SIZE))
                break;
        }
        close_folder(&folder);
        Py_END_ALLOW_THREADS
        if (done < count) {
            PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, PyTuple_GetItem(path_tuple, done));
            Py_CLEAR(stats);
        }
    }
    PyMem_Free(paths);
    release_views(contents, count);
    return stats;
}

static void clone_file(OpenFolder *originals, OpenFolder *copies, const char *path, int executable, char *out) {
    struct stat of_original, of_copy;
    memset(out, 0, 2 * STAT_SIZE);
    int original = open_file(originals, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (original < 0) return;
    int copy = open_file(copies, path, O_WRONLY | O_CREAT | O_EXCL, executable ? 0777 : 0666);
    if (copy >= 0) {
        if (clone_content(original, copy) == 0 && fstat(original, &of_original) == 0 &&
            fstat(copy, &of_copy) == 0) {
            pack_stat(out, &of_original);
            pack_stat(out + STAT_SIZE, &of_copy);
        }
        close(copy);
    }
    close(original);
}

static PyObject *clone_batch(PyObject *module, PyObject *args) {
    OpenFolder originals = {.fd = -1}, copies = {.fd = -1};
    PyObject *tuple;
    Bytes executable;
    if (!PyArg_ParseTuple(args, "iiO!y#", &originals.root, &copies.root, &PyTuple_Type, &tuple,
                          &executable.data, &executable.size))
        return NULL;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (executable.size != count) return PyErr_Format(PyExc_ValueError, "one flag for each path");
    Bytes *paths = borrow_all(tuple);
    PyObject *stats = paths == NULL ? NULL : PyBytes_FromStringAndSize(NULL, count * 2 * STAT_SIZE);
    if (stats != NULL) {
        char *out = PyBytes_AsString(stats);
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++)
            clone_file(&originals, &copies, paths[i].data, executable.data[i], out + i * 2 * STAT_SIZE);
        close_folder(&originals);
        close_folder(&copies);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(paths);
    return stats;
}

PyMethodDef file_kernels[] = {
    {"open_folder", open_folder, METH_VARARGS, NULL},
    {"names_in", names_in, METH_VARARGS, NULL},
    {"stat_columns", stat_columns, METH_VARARGS, NULL},
    {"stat_batch", stat_batch, METH_VARARGS, NULL},
    {"check_batch", check_batch, METH_VARARGS, NULL},
    {"read_batch", read_batch, METH_VARARGS, NULL},
    {"create_batch", create_batch, METH_VARARGS, NULL},
    {"clone_batch", clone_batch, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
