/* samebits: deterministic attention, compiled at run time. See docs/library.md.
 *
 * Every function is thread-safe, except that one builder may not be used by two threads at once. None exits,
 * aborts or throws. Strings are copied, and those returned live as long as the handle that they came from.
 * A handle that is made from another does not depend on it, and each *_free accepts null. */
#ifndef SAMEBITS_SAMEBITS_H
#define SAMEBITS_SAMEBITS_H

#include <stddef.h>
#include <stdint.h>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "dlpack.h"
#endif

/* Raised when functions or trailing fields are added. Nothing is changed or removed within one soname. */
#define SAMEBITS_API_VERSION 2
#define SAMEBITS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */

typedef enum samebits_status {
  SAMEBITS_OK = 0,
  SAMEBITS_CHECK_FAILED = 1, /* The verifier, the audit or the emulator found a fault in a kernel. */
  SAMEBITS_BAD_INPUT = 2,
  SAMEBITS_UNAVAILABLE = 3, /* The machine lacks something: a GPU, a toolchain, memory. */
  SAMEBITS_INTERNAL = 4,
  SAMEBITS_INTERRUPTED = 5 /* By samebits_options.interrupt. Results may be partly written. */
} samebits_status;

/* Why the last failing call on this thread failed. Valid until the thread's next failure. */
SAMEBITS_API const char* samebits_last_error(void);

SAMEBITS_API const char* samebits_version(void);
SAMEBITS_API int samebits_api_version(void);
/* Results have the same bits for as long as this stays the same. */
SAMEBITS_API int samebits_numerics_version(void);

/* ---- Programs ---- */

typedef struct samebits_program samebits_program;

/* Start from SAMEBITS_OPTIONS_INIT. Null options are the same as that. */
typedef struct samebits_options {
  size_t struct_size;
  /* "gpu", "emulator" or "eager". Null: SAMEBITS_BACKEND, else the GPU, else eager, though not
   * for a bundle. */
  const char* backend;
  /* "gfx942", "gfx950" or "sm_90". Null: SAMEBITS_TARGET, else the GPU's, else gfx942. */
  const char* target;
  int device;             /* Which GPU. */
  int backward;           /* Nonzero: compile the backward pass too. */
  int fast;               /* Nonzero: give up determinism where that is quicker. */
  uint32_t compute_units; /* Emulator: 0 for the whole chip. */
  uint64_t schedule_seed; /* Emulator: shuffles waves and workgroups. */
  /* If set, it is called twenty times a second, on the calling thread, while that waits for a compile, eager
   * or the emulator. A nonzero result stops the work. The program keeps both fields, for its launches. */
  int (*interrupt)(void* context);
  void* interrupt_context;
} samebits_options;

#define SAMEBITS_OPTIONS_INIT {sizeof(samebits_options), NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL}

/* Loads a bundle. Its target and passes were fixed when it was written. */
SAMEBITS_API samebits_status samebits_program_load(const char* folder, const samebits_options* options,
                                                   samebits_program** program);
/* Does not wait. Launches in flight, and captured graphs, stay valid: a GPU keeps the code that it has
 * loaded. */
SAMEBITS_API void samebits_program_free(samebits_program* program);

/* What it runs on. Target and toolchain are empty for eager. */
SAMEBITS_API const char* samebits_program_backend(const samebits_program* program);
SAMEBITS_API const char* samebits_program_target(const samebits_program* program);
SAMEBITS_API const char* samebits_program_toolchain(const samebits_program* program);
/* That of the samebits that compiled its kernels, which for a bundle may be an older one. 0 for eager. */
SAMEBITS_API int samebits_program_numerics_version(const samebits_program* program);
/* Zero if its graph or its options, or a bundle's, gave up determinism. */
SAMEBITS_API int samebits_program_is_deterministic(const samebits_program* program);

/* ---- Launching ---- */

typedef enum samebits_direction { SAMEBITS_FORWARD = 0, SAMEBITS_BACKWARD = 1 } samebits_direction;

/* Names an input or output X of the graph, or its gradient grad_X. Tensors may have any strides, and are on
 * the program's GPU, or for the emulator and eager in host memory. A result that shares a byte with
 * itself, another tensor or the scratch is refused; slices of one buffer may interleave.
 *
 * Forward needs the inputs and outputs. Backward needs them as forward left them, and grad_X for each input
 * with "grad": true; an output's absent gradient counts as zero. */
typedef struct samebits_binding {
  const char* name;
  const DLTensor* tensor;
} samebits_binding;

#define SAMEBITS_SCRATCH_ALIGNMENT 256

/* The caller's memory, where the tensors are. The workspace is free once the launch has run; the saved block
 * goes from forward to backward. A block of 0 bytes may be null. */
typedef struct samebits_scratch {
  void* workspace;
  size_t workspace_bytes;
  void* saved;
  size_t saved_bytes;
} samebits_scratch;

/* The type and shape that the tensor `name` has for these inputs, whose data may be null. `shape` has room
 * for `*rank` extents; `*rank` is then set. */
SAMEBITS_API samebits_status samebits_tensor_shape(const samebits_program* program,
                                                   const samebits_binding* bindings, size_t count,
                                                   const char* name, DLDataType* dtype, int* rank,
                                                   int64_t* shape);

/* Sets the two sizes, which depend on the tensors' shapes, strides and alignment, and leaves the pointers. */
SAMEBITS_API samebits_status samebits_scratch_sizes(const samebits_program* program,
                                                    samebits_direction direction,
                                                    const samebits_binding* bindings, size_t count,
                                                    samebits_scratch* scratch);

/* On a GPU this enqueues on `stream` (a hipStream_t or CUstream), and neither waits nor allocates, but for a
 * few host bytes in a thread's first calls. The emulator and eager have finished when it returns. */
SAMEBITS_API samebits_status samebits_launch(const samebits_program* program, samebits_direction direction,
                                             const samebits_binding* bindings, size_t count,
                                             const samebits_scratch* scratch, void* stream);

/* Returns when the stream's launches have run. SAMEBITS_BAD_INPUT if a kernel of any program on this GPU has
 * found bad input, such as a page number out of range; without a wait, a later launch reports that. */
SAMEBITS_API samebits_status samebits_wait(const samebits_program* program, void* stream);

/* ---- Graphs and compiling: in libsamebits, but not in libsamebits_runtime ---- */

typedef struct samebits_graph samebits_graph;

/* `text` is a graph file's. `name`, which may be null, stands for the file in messages. */
SAMEBITS_API samebits_status samebits_graph_parse(const char* text, const char* name, samebits_graph** graph);
SAMEBITS_API const char* samebits_graph_text(const samebits_graph* graph);
SAMEBITS_API void samebits_graph_free(samebits_graph* graph);

/* Takes the kernels from the disk cache if they are there. */
SAMEBITS_API samebits_status samebits_compile(const samebits_graph* graph, const samebits_options* options,
                                              samebits_program** program);
/* Compiles ahead of time. Needs no GPU. */
SAMEBITS_API samebits_status samebits_write_bundle(const samebits_graph* graph,
                                                   const samebits_options* options, const char* folder);

/* A builder writes a graph file, and its arguments mean what they mean there. A shape is as in
 * "B, 8, S, 128", and an expression may have several lines. samebits_builder_finish does the checking. */
typedef struct samebits_builder samebits_builder;

/* Start from SAMEBITS_ATTENTION_INIT. What is null is left out. */
typedef struct samebits_attention {
  size_t struct_size;
  const char *query, *key, *value, *out, *lse;
  const char *score_mod, *mask_mod;
  const double* scale;
  const char *sinks, *cu_seqlens_q, *cu_seqlens_kv, *page_table, *kv_lens;
} samebits_attention;

#define SAMEBITS_ATTENTION_INIT {sizeof(samebits_attention), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}

SAMEBITS_API samebits_status samebits_builder_create(samebits_builder** builder);
SAMEBITS_API samebits_status samebits_builder_input(samebits_builder* builder, const char* name,
                                                    const char* dtype, const char* shape, int grad);
SAMEBITS_API samebits_status samebits_builder_attention(samebits_builder* builder,
                                                        const samebits_attention* node);
SAMEBITS_API samebits_status samebits_builder_linear(samebits_builder* builder, const char* out,
                                                     const char* input, const char* weight, const char* bias);
SAMEBITS_API samebits_status samebits_builder_map(samebits_builder* builder, const char* out,
                                                  const char* dtype, const char* shape, const char* expr);
SAMEBITS_API samebits_status samebits_builder_output(samebits_builder* builder, const char* name);
SAMEBITS_API samebits_status samebits_builder_finish(const samebits_builder* builder, samebits_graph** graph);
SAMEBITS_API void samebits_builder_free(samebits_builder* builder);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
