// Registers core.svsr, which Python cannot do, and forwards each call to vs_svsr.plugin.dispatch.
//
// No Python runs while the core is created, because that deadlocks. The few Python functions used are all in the
// stable ABI and are looked up in the running process, so one binary works with every Python version.

#define _GNU_SOURCE
#include <stdio.h>

#include "VapourSynth4.h"

#ifdef _WIN32
#include <windows.h>
#define PYTHON_SYMBOL(name) ((void *)GetProcAddress(LoadLibraryA("python3.dll"), name))
#else
#include <dlfcn.h>
#define PYTHON_SYMBOL(name) dlsym(RTLD_DEFAULT, name)
#endif
#define PYTHON(result, name, ...) ((result (*)(__VA_ARGS__))PYTHON_SYMBOL(#name))

static const struct {
    const char *name, *arguments, *result;
} functions[] = {
#include "signatures.inc"
};

typedef struct {
    const VSMap *in;
    VSMap *out;
} Call;

// The filter call that this thread is forwarding. Bridge gives Python access to its maps.
static _Thread_local Call *pending_call;

static void set_error(VSMap *out, const VSAPI *vsapi, const char *name, const char *cause, const char *remedy) {
    char message[1024];
    snprintf(message, sizeof message, "%s: %s; %s.", name, cause, remedy);
    vsapi->mapSetError(out, message);
}

static const char *get_utf8(void *string) {
    return string ? PYTHON(const char *, PyUnicode_AsUTF8AndSize, void *, void *)(string, NULL) : NULL;
}

static void set_error_from_exception(VSMap *out, const VSAPI *vsapi, const char *name) {
    void *exception = PYTHON(void *, PyErr_GetRaisedException, void)();
    void *text = PYTHON(void *, PyObject_Str, void *)(exception);
    const char *cause = get_utf8(text);
    set_error(out, vsapi, name, cause ? cause : "vs_svsr failed to import",
              "rename any script named vs_svsr.py, or reinstall vs-svsr in this Python environment");
    PYTHON(void, PyErr_Clear, void)();
    PYTHON(void, Py_DecRef, void *)(text);
    PYTHON(void, Py_DecRef, void *)(exception);
}

// Implements every public function. dispatch() returns an error message, which is empty on success.
static void VS_CC forward_call(const VSMap *in, VSMap *out, void *name, VSCore *core, const VSAPI *vsapi) {
    if (!PYTHON_SYMBOL("Py_IsInitialized") || !PYTHON(int, Py_IsInitialized, void)()) {
        set_error(out, vsapi, name, "the host program has no Python interpreter", "call it from a .vpy script");
        return;
    }
    Call call = {in, out};
    Call *outer_call = pending_call;
    pending_call = &call;
    int gil_state = PYTHON(int, PyGILState_Ensure, void)();

    void *module = PYTHON(void *, PyImport_ImportModule, const char *)("vs_svsr.plugin.dispatch");
    void *result = NULL;
    if (module)
        result = PYTHON(void *, PyObject_CallMethod, void *, const char *, const char *, ...)(
            module, "dispatch", "s", name);
    const char *error_message = get_utf8(result);
    if (!error_message)
        set_error_from_exception(out, vsapi, name);
    else if (*error_message)
        vsapi->mapSetError(out, error_message);
    PYTHON(void, Py_DecRef, void *)(result);
    PYTHON(void, Py_DecRef, void *)(module);

    PYTHON(void, PyGILState_Release, int)(gil_state);
    pending_call = outer_call;
}

// Implements Bridge: invokes the Python callback `factory` on the pending call's input and output maps.
static void VS_CC invoke_callback(const VSMap *in, VSMap *out, void *data, VSCore *core, const VSAPI *vsapi) {
    if (!pending_call) {
        set_error(out, vsapi, "Bridge", "this function is internal", "call TransSVSR, SwiniPASSR, Split or Join");
        return;
    }
    VSFunction *factory = vsapi->mapGetFunction(in, "factory", 0, NULL);
    vsapi->callFunction(factory, pending_call->in, pending_call->out);
    vsapi->freeFunction(factory);
}

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
    api->configPlugin("vs-svsr", "svsr", "Stereo video super-resolution", VS_MAKE_VERSION(MAJOR, MINOR),
                      VAPOURSYNTH_API_VERSION, 0, plugin);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        api->registerFunction(functions[i].name, functions[i].arguments, functions[i].result, forward_call,
                              (void *)functions[i].name, plugin);
    api->registerFunction("Bridge", "factory:func;", "", invoke_callback, NULL, plugin);
}
