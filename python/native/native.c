/* gpuhsm._native: the work for each message, and what else ctypes cannot do. _native.pyi has the contracts.
 */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "cryptoki.h"
#include "gpuhsm.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <time.h>

enum { MESSAGES_PER_SIGNAL_CHECK = 4096, LOCK_WAIT_SECONDS = 30 };

typedef CK_RV get_interface_function(const char *name, CK_VERSION *version, CK_INTERFACE **found,
                                     CK_FLAGS flags);

static const struct gpuhsm_functions *vendor;
static _Thread_local char reason[1024];

static PyObject *native_bind(PyObject *Py_UNUSED(self), PyObject *address)
{
    get_interface_function *get_interface = (get_interface_function *)PyLong_AsVoidPtr(address);
    CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
    CK_INTERFACE *found = NULL;

    if (!get_interface)
        return NULL;
    if (get_interface(GPUHSM_INTERFACE_NAME, &version, &found, 0) != CKR_OK)
        Py_RETURN_FALSE;
    vendor = found->pFunctionList;
    Py_RETURN_TRUE;
}

static PyObject *native_keep_reasons(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    if (GPUHSM_HAS(vendor, keep_reasons))
        vendor->keep_reasons(reason, sizeof reason);
    Py_RETURN_NONE;
}

static PyObject *native_reason(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    return PyUnicode_DecodeUTF8(reason, (Py_ssize_t)strlen(reason), "replace");
}

/* ---- Messages */

/* Takes over the reference. The view keeps out the lists of numbers that bytes() would accept. */
static PyObject *as_bytes(PyObject *message, Py_ssize_t index)
{
    if (PyBytes_CheckExact(message))
        return message;
    PyObject *view = PyMemoryView_FromObject(message);
    PyObject *copy = view ? PyBytes_FromObject(view) : NULL;
    if (!view && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        PyErr_Format(PyExc_TypeError, "message %zd must be bytes, not %R%s", index, Py_TYPE(message),
                     PyUnicode_Check(message) ? "; encode it first" : "");
    }
    Py_XDECREF(view);
    Py_DECREF(message);
    return copy;
}

static PyObject *native_snapshot(PyObject *Py_UNUSED(self), PyObject *messages)
{
    PyObject *iterator = PyObject_GetIter(messages), *message;
    PyObject *list = iterator ? PyList_New(0) : NULL;
    bool ok = list != NULL;

    for (Py_ssize_t i = 0; ok && (message = PyIter_Next(iterator)); i++) {
        message = as_bytes(message, i);
        ok = message && PyList_Append(list, message) == 0 &&
             ((i + 1) % MESSAGES_PER_SIGNAL_CHECK != 0 || PyErr_CheckSignals() == 0);
        Py_XDECREF(message);
    }
    Py_XDECREF(iterator);
    if (PyErr_Occurred())
        Py_CLEAR(list);
    return list;
}

/* The module reads the messages and writes the signatures where Python keeps them, with no copy. */
static bool fill_requests(struct gpuhsm_request *requests, const struct gpuhsm_request *pattern,
                          PyObject *messages, PyObject *results)
{
    for (Py_ssize_t i = 0, count = PyList_Size(results); i < count; i++) {
        char *input;
        Py_ssize_t input_size;
        if (PyBytes_AsStringAndSize(PyList_GetItem(messages, i), &input, &input_size) != 0)
            return false;
        PyObject *signature = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)pattern->output_size);
        if (!signature || PyList_SetItem(results, i, signature) != 0)
            return false;
        requests[i] = *pattern;
        requests[i].input = (const CK_BYTE *)input;
        requests[i].input_size = (CK_ULONG)input_size;
        requests[i].output = (CK_BYTE *)PyBytes_AsString(signature);
    }
    return true;
}

/* Returns how many requests failed. A short signature is one, since the rest of its bytes was never written.
 */
static Py_ssize_t run_requests(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, Py_ssize_t count,
                               CK_ULONG size)
{
    CK_RV rv = vendor->sign_batch(session, requests, (CK_ULONG)count, sizeof *requests, 0);
    Py_ssize_t failures = 0;

    for (Py_ssize_t i = 0; i < count; i++) {
        if (rv != CKR_OK && rv != GPUHSM_REQUEST_FAILED)
            requests[i].status = rv;
        else if (requests[i].status == CKR_OK && requests[i].output_size != size)
            requests[i].status = CKR_GENERAL_ERROR;
        failures += requests[i].status != CKR_OK;
    }
    return failures;
}

static PyObject *native_sign(PyObject *Py_UNUSED(self), PyObject *arguments)
{
    CK_MECHANISM mechanism;
    struct gpuhsm_request pattern = { .mechanism = &mechanism }, *requests = NULL;
    CK_SESSION_HANDLE session;
    const char *parameter;
    Py_ssize_t parameter_size;
    PyObject *messages, *results = NULL, *answer = NULL;

    if (!PyArg_ParseTuple(arguments, "kkky#kO!", &session, &pattern.key, &mechanism.mechanism, &parameter,
                          &parameter_size, &pattern.output_size, &PyList_Type, &messages))
        return NULL;
    mechanism.pParameter = parameter_size > 0 ? parameter : NULL;
    mechanism.ulParameterLen = (CK_ULONG)parameter_size;

    Py_ssize_t count = PyList_Size(messages);
    if (!(requests = PyMem_Malloc((size_t)count * sizeof *requests)))
        return PyErr_NoMemory();
    if (!(results = PyList_New(count)) || !fill_requests(requests, &pattern, messages, results))
        goto out;

    PyThreadState *thread = PyEval_SaveThread();
    Py_ssize_t failures = run_requests(session, requests, count, pattern.output_size);
    PyEval_RestoreThread(thread);

    for (Py_ssize_t i = 0; failures > 0 && i < count; i++) {
        if (requests[i].status == CKR_OK)
            continue;
        PyObject *code = PyLong_FromUnsignedLong(requests[i].status);
        if (!code || PyList_SetItem(results, i, code) != 0)
            goto out;
    }
    answer = Py_BuildValue("On", results, failures);
out:
    Py_XDECREF(results);
    PyMem_Free(requests);
    return answer;
}

/* ---- A lock between processes. It is robust, since a server kills its workers at any moment. */

static void unmap_lock(PyObject *capsule)
{
    munmap(PyCapsule_GetPointer(capsule, NULL), sizeof(pthread_mutex_t));
}

static PyObject *native_shared_lock(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    void *lock =
        mmap(NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;

    if (lock == MAP_FAILED)
        return PyErr_NoMemory();
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return PyCapsule_New(lock, NULL, unmap_lock);
}

static PyObject *native_call_locked(PyObject *Py_UNUSED(self), PyObject *arguments)
{
    PyObject *capsule, *function;
    pthread_mutex_t *lock;

    if (!PyArg_ParseTuple(arguments, "OO", &capsule, &function) ||
        !(lock = PyCapsule_GetPointer(capsule, NULL)))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int error = pthread_mutex_timedlock(lock, &(struct timespec){ .tv_sec = time(NULL) + LOCK_WAIT_SECONDS });
    PyEval_RestoreThread(thread);
    if (error == EOWNERDEAD)
        error = pthread_mutex_consistent(lock);

    PyObject *result = PyObject_CallNoArgs(function);
    if (error == 0)
        pthread_mutex_unlock(lock);
    return result;
}

static PyMethodDef functions[] = {
    { "bind", native_bind, METH_O, NULL },
    { "keep_reasons", native_keep_reasons, METH_NOARGS, NULL },
    { "reason", native_reason, METH_NOARGS, NULL },
    { "snapshot", native_snapshot, METH_O, NULL },
    { "sign", native_sign, METH_VARARGS, NULL },
    { "shared_lock", native_shared_lock, METH_NOARGS, NULL },
    { "call_locked", native_call_locked, METH_VARARGS, NULL },
    { 0 },
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "gpuhsm._native",
                                      .m_methods = functions };
    return PyModuleDef_Init(&definition);
}
