/* System-call loops that release the GIL once for a whole batch, and the loop over a Git index's entries.
 * They hold no policy.
 * pure.py has a twin of each and documents them; the same tests run on both. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__linux__) && defined(__has_include)
#if __has_include(<linux/openat2.h>)
#include <linux/openat2.h>
#include <sys/syscall.h>
#endif
#endif

#ifdef __linux__
#include <sys/ioctl.h>
#define clone_content(source, target) ioctl(target, _IOW(0x94, 9, int), source) /* FICLONE */
#else
#define clone_content(source, target) -1
#endif

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define STAT_SIZE 36
#define PROBE_HEADER_SIZE 13
#define INDEX_HEADER_SIZE 12
#define INDEX_STAT_SIZE 40
#define INDEX_HAS_MORE_FLAGS 0x40
#define LONGEST_PATH 4096
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

typedef struct {
    char *data;
    Py_ssize_t size;
} Bytes;

static void put_number(char *out, uint64_t value, int size) {
    for (int i = 0; i < size; i++) out[i] = (char)(value >> (8 * i));
}

static uint64_t get_number(const char *in, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++) value |= (uint64_t)(unsigned char)in[i] << (8 * i);
    return value;
}

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static void pack_stat(char *out, const struct stat *found) {
    put_number(out, found->st_mode, 4);
    put_number(out + 4, (uint64_t)found->st_size, 8);
    put_number(out + 12, found->st_ino, 8);
    put_number(out + 20, nanoseconds(found->st_mtim), 8);
    put_number(out + 28, nanoseconds(found->st_ctim), 8);
}

static int stat_equals(const struct stat *found, const char *expected) {
    char packed[STAT_SIZE];
    pack_stat(packed, found);
    return memcmp(packed, expected, STAT_SIZE) == 0;
}

static int descriptor_matches(int fd, const char *expected) {
    struct stat found;
    return fstat(fd, &found) == 0 && stat_equals(&found, expected);
}

static void close_keeping_errno(int fd) {
    int saved = errno;
    close(fd);
    errno = saved;
}

/* Opens a folder below `root`, following no link at any level. */
static int open_below(int root, const char *path, size_t size) {
    char copy[LONGEST_PATH + 1];
    if (size > LONGEST_PATH) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (size == 0) return openat(root, ".", FOLDER_FLAGS);
    memcpy(copy, path, size);
    copy[size] = '\0';
#if defined(SYS_openat2) && defined(RESOLVE_NO_SYMLINKS)
    struct open_how how = {.flags = FOLDER_FLAGS, .resolve = RESOLVE_NO_SYMLINKS};
    int opened = (int)syscall(SYS_openat2, root, copy, &how, sizeof how);
    if (opened >= 0) return opened;
    /* Old kernels and container filters refuse the call, so the walk below has the last word. */
#endif
    int folder = root;
    for (char *name = copy; name != NULL;) {
        char *slash = strchr(name, '/');
        if (slash != NULL) *slash = '\0';
        int next = openat(folder, name, FOLDER_FLAGS);
        if (folder != root) close_keeping_errno(folder);
        if (next < 0) return -1;
        folder = next;
        name = slash == NULL ? NULL : slash + 1;
    }
    return folder;
}

/* The folder of the previous path stays open, since a batch lists each folder's files together. */
typedef struct {
    int root;
    int fd;
    const char *path;
    size_t size;
} OpenFolder;

static void close_folder(OpenFolder *folder) {
    if (folder->fd >= 0) close_keeping_errno(folder->fd);
    folder->fd = -1;
}

static int open_file(OpenFolder *folder, const char *path, int flags, mode_t mode) {
    const char *slash = strrchr(path, '/');
    size_t size = slash == NULL ? 0 : (size_t)(slash - path);
    if (folder->fd < 0 || size != folder->size || memcmp(path, folder->path, size) != 0) {
        close_folder(folder);
        folder->fd = open_below(folder->root, path, size);
        folder->path = path;
        folder->size = size;
        if (folder->fd < 0) return -1;
    }
    return openat(folder->fd, slash == NULL ? path : slash + 1, flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

/* Borrows the buffers of a tuple of bytes. A tuple cannot change while the GIL is released. */
static Bytes *borrow_all(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Bytes *items = PyMem_Calloc((size_t)count + 1, sizeof *items);
    if (items == NULL) return (Bytes *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &items[i].data, &items[i].size) < 0) {
            PyMem_Free(items);
            return NULL;
        }
    }
    return items;
}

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
    Bytes *contents = paths == NULL ? NULL : borrow_all(content_tuple);
    PyObject *stats = contents == NULL ? NULL : PyBytes_FromStringAndSize(NULL, count * STAT_SIZE);
    if (stats != NULL) {
        char *out = PyBytes_AsString(stats);
        Py_BEGIN_ALLOW_THREADS
        while (done < count && create_file(&folder, paths[done].data, contents[done], executable.data[done],
                                           out + done * STAT_SIZE))
            done++;
        close_folder(&folder);
        Py_END_ALLOW_THREADS
        if (done < count) {
            PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, PyTuple_GetItem(path_tuple, done));
            Py_CLEAR(stats);
        }
    }
    PyMem_Free(paths);
    PyMem_Free(contents);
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

static PyMethodDef methods[] = {
    {"open_folder", open_folder, METH_VARARGS, NULL},
    {"stat_batch", stat_batch, METH_VARARGS, NULL},
    {"check_batch", check_batch, METH_VARARGS, NULL},
    {"read_batch", read_batch, METH_VARARGS, NULL},
    {"create_batch", create_batch, METH_VARARGS, NULL},
    {"clone_batch", clone_batch, METH_VARARGS, NULL},
    {"index_names", index_names, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
