/* The loops over a tar's headers, to read them and to write them. */

#include "shared.h"

#include <stdio.h>

#define BLOCK 512
#define NAME_SIZE 100
#define PREFIX_SIZE 155
#define SECOND 1000000000
#define SECONDS_DIGITS 10
#define SECONDS_LIMIT 10000000000u

/* Where each field of a header starts. */
enum {
    MODE = 100, USER = 108, GROUP = 116, SIZE = 124, MTIME = 136, CHECKSUM = 148, TYPE = 156, TARGET = 157,
    MAGIC = 257, MAJOR = 329, MINOR = 337, PREFIX = 345,
};

static uint64_t padded(uint64_t size) { return (size + BLOCK - 1) / BLOCK * BLOCK; }

static uint64_t checksum(const char *block) {
    uint32_t sum = 8 * ' ';
    for (int i = 0; i < BLOCK; i++) sum += (unsigned char)block[i];
    for (int i = CHECKSUM; i < TYPE; i++) sum -= (unsigned char)block[i];
    return sum;
}

typedef struct {
    char type;
    uint64_t mode, size, mtime_ns;
    char path[PREFIX_SIZE + 1 + NAME_SIZE];
    Py_ssize_t path_size, folder_size, content;
} Header;

static int read_octal(const char *field, int size, uint64_t *value) {
    int i = 0;
    while (i < size && field[i] == ' ') i++;
    for (*value = 0; i < size && field[i] >= '0' && field[i] <= '7'; i++) *value = *value * 8 + (field[i] - '0');
    while (i < size && field[i] == ' ') i++;
    return i == size || field[i] == '\0';
}

/* False unless the header at `start` is sound, and all of its content is in `data`. */
static int read_header(Bytes data, Py_ssize_t start, Header *header) {
    if (data.size - start < BLOCK) return 0;
    const char *block = data.data + start;
    uint64_t sum, seconds, unused;
    if (!(read_octal(block + CHECKSUM, 8, &sum) && sum == checksum(block) &&
          read_octal(block + MODE, 8, &header->mode) && read_octal(block + SIZE, 12, &header->size) &&
          read_octal(block + MTIME, 12, &seconds) && seconds < SECONDS_LIMIT &&
          read_octal(block + USER, 8, &unused) && read_octal(block + GROUP, 8, &unused) &&
          read_octal(block + MAJOR, 8, &unused) && read_octal(block + MINOR, 8, &unused)))
        return 0;
    header->type = block[TYPE];
    header->mtime_ns = seconds * SECOND;
    header->content = start + BLOCK;
    size_t size = strnlen(block + PREFIX, PREFIX_SIZE), name_size = strnlen(block, NAME_SIZE);
    memcpy(header->path, block + PREFIX, size);
    if (size > 0) header->path[size++] = '/';
    memcpy(header->path + size, block, name_size);
    size += name_size;
    while (header->type == '5' && size > 0 && header->path[size - 1] == '/') size--;
    header->path_size = (Py_ssize_t)size;
    while (size > 0 && header->path[size - 1] != '/') size--;
    header->folder_size = (Py_ssize_t)size;
    return padded(header->size) <= (uint64_t)(data.size - header->content);
}

/* Reads up to `most` digits, and returns how many there were. */
static int read_decimal(const char **at, const char *end, int most, uint64_t *value) {
    int count = 0;
    for (*value = 0; count < most && *at < end && **at >= '0' && **at <= '9'; count++)
        *value = *value * 10 + (uint64_t)(*(*at)++ - '0');
    return count;
}

/* False unless these pax records give only times, as in "30 mtime=1700000000.123456789\n". */
static int read_times(const char *at, uint64_t size, int *has_mtime, uint64_t *mtime_ns) {
    const char *end = at + size;
    for (uint64_t i = size; i < padded(size); i++) {
        if (at[i] != '\0') return 0;
    }
    while (at < end) {
        const char *record = at;
        uint64_t length, seconds, fraction = 0;
        if (read_decimal(&at, end, 2, &length) != 2 || end - at < 7) return 0;
        char which = at[1];
        if (at[0] != ' ' || memchr("acm", which, 3) == NULL || memcmp(at + 2, "time=", 5) != 0) return 0;
        at += 7;
        if (read_decimal(&at, end, SECONDS_DIGITS, &seconds) == 0) return 0;
        if (at < end && *at == '.') {
            at++;
            for (int digits = read_decimal(&at, end, 9, &fraction); digits < 9; digits++) fraction *= 10;
        }
        if (at == end || *at++ != '\n' || (uint64_t)(at - record) != length) return 0;
        if (which == 'm') {
            *has_mtime = 1;
            *mtime_ns = seconds * SECOND + fraction;
        }
    }
    return 1;
}

static Py_ssize_t end_of(const Header *header) { return header->content + (Py_ssize_t)padded(header->size); }

static int read_member(Bytes data, Py_ssize_t start, Header *header) {
    int has_mtime = 0;
    uint64_t mtime_ns = 0;
    if (!read_header(data, start, header)) return 0;
    if (header->type == 'x') {
        if (header->size > BLOCK) return 0;
        if (!read_times(data.data + header->content, header->size, &has_mtime, &mtime_ns)) return 0;
        if (!read_header(data, end_of(header), header)) return 0;
        if (has_mtime) header->mtime_ns = mtime_ns;
    }
    return header->type == '0' || (header->type == '5' && header->size == 0);
}

/* Takes over the reference to `item`, which is NULL after an error. */
static int append_new(PyObject *list, PyObject *item) {
    int is_added = item != NULL && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_added;
}

/* Reads the group that begins with *header. Then *header is the next member, if *has_next. */
static PyObject *read_group(PyObject *view, Bytes data, Header *header, int *has_next) {
    const Header first = *header;
    PyObject *names = PyList_New(0), *modes = PyList_New(0), *mtimes = PyList_New(0), *contents = PyList_New(0);
    PyObject *group = NULL;
    while (names != NULL && modes != NULL && mtimes != NULL && contents != NULL) {
        Py_ssize_t folder = first.folder_size, content = header->content, end = end_of(header);
        if (!(append_new(names, PyBytes_FromStringAndSize(header->path + folder, header->path_size - folder)) &&
              append_new(modes, PyLong_FromUnsignedLongLong(header->mode)) &&
              append_new(mtimes, PyLong_FromUnsignedLongLong(header->mtime_ns)) &&
              append_new(contents, PySequence_GetSlice(view, content, content + (Py_ssize_t)header->size))))
            break;
        *has_next = read_member(data, end, header);
        if (!*has_next || header->type != first.type || header->folder_size != folder ||
            memcmp(header->path, first.path, (size_t)folder) != 0) {
            PyObject *are_folders = first.type == '5' ? Py_True : Py_False;
            group = Py_BuildValue("nOy#OOOO", end, are_folders, first.path, folder, names, modes, mtimes, contents);
            break;
        }
    }
    Py_XDECREF(names);
    Py_XDECREF(modes);
    Py_XDECREF(mtimes);
    Py_XDECREF(contents);
    return group;
}

static PyObject *tar_groups(PyObject *module, PyObject *args) {
    PyObject *piece;
    Bytes data;
    Py_ssize_t start;
    if (!PyArg_ParseTuple(args, "Sn", &piece, &start)) return NULL;
    PyBytes_AsStringAndSize(piece, &data.data, &data.size);
    if (start < 0) return PyErr_Format(PyExc_ValueError, "the start is negative");
    PyObject *view = PyMemoryView_FromObject(piece), *groups = view == NULL ? NULL : PyList_New(0);
    Header header;
    for (int has_next = read_member(data, start, &header); groups != NULL && has_next;) {
        if (!append_new(groups, read_group(view, data, &header, &has_next))) Py_CLEAR(groups);
    }
    Py_XDECREF(view);
    return groups;
}

typedef struct {
    Bytes name, target, content;
    char type;
    int mode, owner;
    long long size, mtime_ns;
} Member;

/* In octal if it fits, and otherwise in GNU's base 256. */
static void write_number(char *field, int size, int64_t value) {
    int is_octal = value >= 0 && value < (int64_t)1 << 3 * (size - 1);
    uint64_t bits = (uint64_t)value;
    if (is_octal) {
        field[size - 1] = '\0';
        for (int i = size - 2; i >= 0; i--, bits >>= 3) field[i] = (char)('0' + (bits & 7));
    } else {
        memset(field, value < 0 ? 0xFF : 0, (size_t)size);
        for (int i = size - 1; i > 0 && i >= size - 8; i--, bits >>= 8) field[i] = (char)bits;
        if (value >= 0) field[0] = (char)0x80;
    }
}

static void write_text(char *field, Bytes text) {
    if (text.size > 0) memcpy(field, text.data, (size_t)(text.size < NAME_SIZE ? text.size : NAME_SIZE));
}

/* Writes one header and its content at `out + at`, unless `out` is NULL. Returns where they end. */
static size_t write_blocks(char *out, size_t at, const Member *member) {
    size_t size = (size_t)member->content.size;
    /* A long name's size counts a NUL after it. */
    size_t room = (size_t)padded(size > 0 ? (uint64_t)member->size : 0);
    if (out != NULL) {
        char *block = memset(out + at, 0, BLOCK);
        write_text(block, member->name);
        write_number(block + MODE, 8, member->mode & 07777);
        write_number(block + USER, 8, member->owner);
        write_number(block + GROUP, 8, member->owner);
        write_number(block + SIZE, 12, member->size);
        write_number(block + MTIME, 12, member->mtime_ns / SECOND - (member->mtime_ns % SECOND < 0));
        block[TYPE] = member->type;
        write_text(block + TARGET, member->target);
        memcpy(block + MAGIC, member->type == 'x' ? "ustar\0" "00" : "ustar  ", 8);
        write_number(block + CHECKSUM, 7, (int64_t)checksum(block));
        block[CHECKSUM + 7] = ' ';
        if (size > 0) memcpy(block + BLOCK, member->content.data, size);
        memset(block + BLOCK + size, 0, room - size);
    }
    return at + BLOCK + room;
}

static size_t write_long_text(char *out, size_t at, char type, Bytes text) {
    Member extra = {.name = {"././@LongLink", 13}, .content = text, .type = type, .size = text.size + 1};
    return text.size > NAME_SIZE ? write_blocks(out, at, &extra) : at;
}

static size_t write_member(char *out, size_t at, const Member *member) {
    if (member->mtime_ns % SECOND != 0) {
        char record[48];
        int is_negative = member->mtime_ns < 0;
        unsigned long long time = (unsigned long long)member->mtime_ns;
        if (is_negative) time = -time;
        /* A record begins with its own length, which here always has two digits. */
        int size = snprintf(
            record, sizeof record, "00 mtime=%s%llu.%09llu\n", is_negative ? "-" : "", time / SECOND, time % SECOND);
        record[0] = (char)('0' + size / 10);
        record[1] = (char)('0' + size % 10);
        Member extra = {
            .name = {"././@PaxHeader", 14}, .content = {record, size}, .type = 'x', .mode = 0644, .size = size};
        at = write_blocks(out, at, &extra);
    }
    at = write_long_text(out, at, 'K', member->target);
    at = write_long_text(out, at, 'L', member->name);
    return write_blocks(out, at, member);
}

/* Sets `buffer->obj` if the caller must release the buffer. */
static int take_member(PyObject *name, PyObject *traits, PyObject *body, Member *member, Py_buffer *buffer) {
    if (PyBytes_AsStringAndSize(name, &member->name.data, &member->name.size) < 0) return 0;
    if (!PyTuple_Check(traits)) return PyErr_SetNone(PyExc_TypeError), 0;
    if (!PyArg_ParseTuple(traits, "ciiL", &member->type, &member->mode, &member->owner, &member->mtime_ns))
        return 0;
    if (PyLong_Check(body)) {
        member->size = PyLong_AsLongLong(body);
        return !PyErr_Occurred();
    }
    if (PyObject_GetBuffer(body, buffer, PyBUF_SIMPLE) < 0) return 0;
    int is_file = member->type == '0';
    *(is_file ? &member->content : &member->target) = (Bytes){buffer->buf, buffer->len};
    member->size = member->content.size;
    return 1;
}

static PyObject *tar_blocks(PyObject *module, PyObject *args) {
    PyObject *names, *traits, *bodies, *blocks = NULL;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyTuple_Type, &names, &PyTuple_Type, &traits, &PyTuple_Type, &bodies))
        return NULL;
    Py_ssize_t count = PyTuple_Size(names), taken = 0;
    if (PyTuple_Size(traits) != count || PyTuple_Size(bodies) != count)
        return PyErr_Format(PyExc_ValueError, "the tuples differ in length");
    Member *members = PyMem_Calloc((size_t)count + 1, sizeof *members);
    Py_buffer *buffers = PyMem_Calloc((size_t)count + 1, sizeof *buffers);
    if (members == NULL || buffers == NULL) {
        PyErr_NoMemory();
    } else {
        size_t size = 0;
        for (; taken < count; taken++) {
            PyObject *name = PyTuple_GetItem(names, taken), *body = PyTuple_GetItem(bodies, taken);
            if (!take_member(name, PyTuple_GetItem(traits, taken), body, &members[taken], &buffers[taken])) break;
            size = write_member(NULL, size, &members[taken]);
        }
        if (taken == count) blocks = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    }
    if (blocks != NULL) {
        char *out = PyBytes_AsString(blocks);
        Py_BEGIN_ALLOW_THREADS
        for (size_t i = 0, at = 0; i < (size_t)count; i++) at = write_member(out, at, &members[i]);
        Py_END_ALLOW_THREADS
    }
    for (Py_ssize_t i = 0; i < taken; i++) {
        if (buffers[i].obj != NULL) PyBuffer_Release(&buffers[i]);
    }
    PyMem_Free(members);
    PyMem_Free(buffers);
    return blocks;
}

PyMethodDef tar_kernels[] = {
    {"tar_blocks", tar_blocks, METH_VARARGS, NULL},
    {"tar_groups", tar_groups, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
