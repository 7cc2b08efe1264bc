/* What the kernels share: packed stats, and opening paths below a root without following a link. */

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

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define STAT_SIZE 36
#define LONGEST_PATH 4096
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

typedef struct {
    char *data;
    Py_ssize_t size;
} Bytes;

static inline void put_number(char *out, uint64_t value, int size) {
    for (int i = 0; i < size; i++) out[i] = (char)(value >> (8 * i));
}

static inline uint64_t get_number(const char *in, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++) value |= (uint64_t)(unsigned char)in[i] << (8 * i);
    return value;
}

static inline uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static inline void pack_stat(char *out, const struct stat *found) {
    put_number(out, found->st_mode, 4);
    put_number(out + 4, (uint64_t)found->st_size, 8);
    put_number(out + 12, found->st_ino, 8);
    put_number(out + 20, nanoseconds(found->st_mtim), 8);
    put_number(out + 28, nanoseconds(found->st_ctim), 8);
}

static inline int stat_equals(const struct stat *found, const char *expected) {
    char packed[STAT_SIZE];
    pack_stat(packed, found);
    return memcmp(packed, expected, STAT_SIZE) == 0;
}

static inline int descriptor_matches(int fd, const char *expected) {
    struct stat found;
    return fstat(fd, &found) == 0 && stat_equals(&found, expected);
}

static inline void close_keeping_errno(int fd) {
    int saved = errno;
    close(fd);
    errno = saved;
}

/* Opens a folder below `root`, following no link at any level. */
static inline int open_below(int root, const char *path, size_t size) {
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

static inline void close_folder(OpenFolder *folder) {
    if (folder->fd >= 0) close_keeping_errno(folder->fd);
    folder->fd = -1;
}

static inline int open_file(OpenFolder *folder, const char *path, int flags, mode_t mode) {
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
static inline Bytes *borrow_all(PyObject *tuple) {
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

/* Closes `fd`, which may be a failure. Returns the folder's NUL-ended names in byte order, for the caller to free,
 * or NULL with errno. */
Bytes read_names(int fd);

extern PyMethodDef file_kernels[], git_index_kernels[], tar_kernels[];
extern PyMethodDef comparison_kernels[];
