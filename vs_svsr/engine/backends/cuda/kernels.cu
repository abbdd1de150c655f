// Each kernel processes item i of `item_count` in one thread, without shared memory. It therefore also compiles as C,
// and is tested without a GPU. launcher.py defines SAMPLE, FEATURE and the other constants, and reads the parameter
// names from the KERNEL declarations.

typedef long long index_t;

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
// As a template, a kernel is compiled only if it is requested.
#define KERNEL(name, ...) template <int = 0> __global__ void name(index_t item_count, __VA_ARGS__)
#define FOR_EACH_ITEM(i) index_t i = blockIdx.x * (index_t)blockDim.x + threadIdx.x; if (i < item_count)
#define ALIGNED(bytes) __align__(bytes)
#define UNROLLED _Pragma("unroll")
#define FAST_SINE __sinf
typedef unsigned short float16;
INLINE float from_float16(float16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE float16 to_float16(float x) { float16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#else
#include <math.h>
#define INLINE static inline
#define KERNEL(name, ...) void name(index_t item_count, __VA_ARGS__)
#define FOR_EACH_ITEM(i) for (index_t i = 0; i < item_count; i++)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UNROLLED
#define FAST_SINE sinf
typedef _Float16 float16;
INLINE float from_float16(float16 x) { return x; }
INLINE float16 to_float16(float x) { return x; }
#endif

// The types have the names of torch's dtypes.
typedef unsigned char uint8;
typedef unsigned short uint16, bfloat16;
typedef float float32;
typedef union { float value; unsigned bits; } FloatBits;
INLINE float from_uint8(uint8 x) { return x; }
INLINE float from_uint16(uint16 x) { return x; }
INLINE float from_float32(float x) { return x; }
INLINE float from_bfloat16(bfloat16 x) { FloatBits f; f.bits = (unsigned)x << 16; return f.value; }
INLINE uint8 to_uint8(float x) { return (uint8)x; }
INLINE uint16 to_uint16(float x) { return (uint16)x; }
INLINE float to_float32(float x) { return x; }
INLINE bfloat16 to_bfloat16(float x) { FloatBits f; f.value = x; return (f.bits + 0x7fff + (f.bits >> 16 & 1)) >> 16; }
#define PASTE(a, b) a##b
#define FROM(type) PASTE(from_, type)
#define TO(type) PASTE(to_, type)

// `length` features, aligned so that they are loaded and stored with as few instructions as possible.
#define VECTOR(length) struct ALIGNED(sizeof(FEATURE) * ((length | 8) & -(length | 8))) { FEATURE values[length]; }

// The parameters for one resampling filter.
#define TAPS(name) const int *name##_index, const float *name##_weight, int name##_count
#define FOR_EACH_TAP(name, output, k) for (int k = (output) * name##_count; k < ((output) + 1) * name##_count; k++)

// Replaces NaN and out-of-range samples with 0.
INLINE float sanitize_sample(SAMPLE sample, float max_magnitude) {
    float x = FROM(SAMPLE)(sample);
    return fabsf(x) <= max_magnitude ? x : 0;
}

// Upsamples the chroma of one pixel, and converts the pixel to RGB.
KERNEL(convert_to_rgb, float *rgb, const SAMPLE *plane0, const SAMPLE *plane1, const SAMPLE *plane2, int plane_count,
       int width, int chroma_width, float max_magnitude, const float *matrix, TAPS(vertical), TAPS(horizontal)) {
    FOR_EACH_ITEM(i) {
        int y = i / width, x = i % width;
        float luma = sanitize_sample(plane0[i], max_magnitude), u = 0, v = 0;
        if (plane_count == 3)
            FOR_EACH_TAP(vertical, y, j) FOR_EACH_TAP(horizontal, x, k) {
                index_t offset = (index_t)vertical_index[j] * chroma_width + horizontal_index[k];
                u += vertical_weight[j] * horizontal_weight[k] * sanitize_sample(plane1[offset], max_magnitude);
                v += vertical_weight[j] * horizontal_weight[k] * sanitize_sample(plane2[offset], max_magnitude);
            }
        for (int c = 0; c < 3; c++) {
            const float *m = matrix + c * (plane_count + 1);
            rgb[c * item_count + i] = m[0] * luma + (plane_count == 3 ? m[1] * u + m[2] * v : 0) + m[plane_count];
        }
    }
}

typedef VECTOR(SCALE) SubpixelRow;

// The first pass for an output plane: the color matrix, pixel shuffle, and the vertical filters. An item is one output
// row of one low-resolution column. A single pass would read 64 scattered taps per sample of 4:2:0 chroma.
KERNEL(resample_vertical, float *base, float *hr_residual, const float *matrix_row, const float *rgb, int height,
       int width, const SubpixelRow *residual, const float *gain, TAPS(base_taps), TAPS(residual_taps)) {
    FOR_EACH_ITEM(i) {
        int y = i / width, x = i % width, plane_size = height * width;
        float r = matrix_row[0], g = matrix_row[1], b = matrix_row[2];
        float base_sum = matrix_row[3], residual_sums[SCALE] = {0};
        FOR_EACH_TAP(base_taps, y, j) {
            const float *p = rgb + base_taps_index[j] * width + x;
            base_sum += base_taps_weight[j] * (r * p[0] + g * p[plane_size] + b * p[2 * plane_size]);
        }
        FOR_EACH_TAP(residual_taps, y, j) {
            index_t pixel = residual_taps_index[j] / SCALE * width + x;
            const SubpixelRow *rows = residual + pixel * 3 * SCALE + residual_taps_index[j] % SCALE;
            SubpixelRow red = rows[0], green = rows[SCALE], blue = rows[2 * SCALE];
            for (int k = 0; k < SCALE; k++)
                residual_sums[k] += residual_taps_weight[j] * gain[pixel] *
                                    (r * FROM(FEATURE)(red.values[k]) + g * FROM(FEATURE)(green.values[k]) +
                                     b * FROM(FEATURE)(blue.values[k]));
        }
        base[i] = base_sum;
        for (int k = 0; k < SCALE; k++)
            hr_residual[i * SCALE + k] = residual_sums[k];
    }
}

// The second pass, for one output sample: the horizontal filters, then dither. `max_value` is 0 for float samples.
KERNEL(write_output_rows, SAMPLE *output, int output_width, int output_top, float max_value, const float *bayer_matrix,
       const float *base, const float *hr_residual, int width, TAPS(base_taps), TAPS(residual_taps)) {
    FOR_EACH_ITEM(i) {
        index_t y = i / output_width;
        int x = i % output_width;
        float value = 0;
        FOR_EACH_TAP(base_taps, x, k)
            value += base_taps_weight[k] * base[y * width + base_taps_index[k]];
        FOR_EACH_TAP(residual_taps, x, k)
            value += residual_taps_weight[k] * hr_residual[y * width * SCALE + residual_taps_index[k]];
        if (max_value > 0)
            value = fminf(fmaxf(value + bayer_matrix[(output_top + y) % 8 * 8 + x % 8], 0), max_value);
        output[i] = TO(SAMPLE)(value);
    }
}

INLINE float lerp(float from, float to, float fraction) { return from + fraction * (to - from); }
INLINE int clamp_index(int index, int length) { return index < 0 ? 0 : index < length ? index : length - 1; }

// Samples all channels of one pixel bilinearly, at its position plus its flow.
KERNEL(warp, float *output, const float *input, const float *flow, int channels, int height, int width) {
    FOR_EACH_ITEM(i) {
        int plane_size = height * width, offset = i % plane_size;
        index_t batch_index = i / plane_size;
        float x = fminf(fmaxf(offset % width + flow[2 * batch_index * plane_size + offset], 0), width - 1);
        float y = fminf(fmaxf(offset / width + flow[(2 * batch_index + 1) * plane_size + offset], 0), height - 1);
        int left = x, top = y, right = clamp_index(left + 1, width), bottom = clamp_index(top + 1, height);
        for (index_t c = batch_index * channels; c < (batch_index + 1) * channels; c++) {
            const float *above = input + c * plane_size + top * width, *below = input + c * plane_size + bottom * width;
            float upper = lerp(above[left], above[right], x - left), lower = lerp(below[left], below[right], x - left);
            output[c * plane_size + offset] = lerp(upper, lower, y - top);
        }
    }
}

typedef VECTOR(8) FlowInput;

// Computes one pixel of `FlowEstimator.build_flow_input`.
KERNEL(build_flow_input, FlowInput *output, const float *center, const float *warped, const float *flow, int height,
       int width) {
    FOR_EACH_ITEM(i) {
        int plane_size = height * width, y = i % plane_size / width, x = i % width;
        index_t start = i / plane_size * plane_size;
#define NEIGHBOR(dy, dx) (clamp_index(y + (dy), height) * width + clamp_index(x + (dx), width))
#define LUMA_SUM(dy, dx) (center[start + NEIGHBOR(dy, dx)] + warped[start + NEIGHBOR(dy, dx)])
        float error = warped[i] - center[i];
        float gradient[2] = {(LUMA_SUM(0, 1) - LUMA_SUM(0, -1)) / 4, (LUMA_SUM(1, 0) - LUMA_SUM(-1, 0)) / 4};
        FlowInput pixel = {{TO(FEATURE)(center[i]), TO(FEATURE)(error)}};
        for (int axis = 0; axis < 2; axis++) {
            const float *flow_plane = flow + 2 * start + axis * plane_size;
            float sum = 0;
            for (int j = -2; j <= 2; j++)
                for (int k = -2; k <= 2; k++)
                    sum += flow_plane[NEIGHBOR(j, k)];
            pixel.values[2 + axis] = TO(FEATURE)(gradient[axis]);
            pixel.values[4 + axis] = TO(FEATURE)(error * gradient[axis]);
            pixel.values[6 + axis] = TO(FEATURE)(flow_plane[NEIGHBOR(0, 0)] - sum / 25);
        }
        output[i] = pixel;
    }
}

typedef VECTOR(CHANNELS) Pixel;

// Normalizes one pixel. torch uses a block of threads per pixel, most of which are idle if there are few channels.
KERNEL(layer_norm, Pixel *output, const Pixel *input, const FEATURE *weight, const FEATURE *bias, float epsilon) {
    FOR_EACH_ITEM(i) {
        Pixel pixel = input[i];
        float mean = 0, variance = 0;
        for (int c = 0; c < CHANNELS; c++)
            mean += FROM(FEATURE)(pixel.values[c]) * (1.0f / CHANNELS);
#define CENTERED(c) (FROM(FEATURE)(pixel.values[c]) - mean)
        for (int c = 0; c < CHANNELS; c++)
            variance += CENTERED(c) * CENTERED(c) * (1.0f / CHANNELS);
        float factor = 1 / sqrtf(variance + epsilon);
        for (int c = 0; c < CHANNELS; c++)
            pixel.values[c] = TO(FEATURE)(CENTERED(c) * factor * FROM(FEATURE)(weight[c]) + FROM(FEATURE)(bias[c]));
        output[i] = pixel;
    }
}

// A pixel's features are four sub-pixel cells, each with all the heads. In attention, an item is one head of one pixel.
#define HEAD_DIM (CHANNELS / 4 / HEAD_COUNT)
typedef VECTOR(HEAD_DIM) Head;
#define FOR_EACH_VALUE(cell, d) for (int cell = 0; cell < 4; cell++) for (int d = 0; d < HEAD_DIM; d++)

INLINE Head scale_to_head(const float *values, float factor) {
    Head head;
    for (int d = 0; d < HEAD_DIM; d++)
        head.values[d] = TO(FEATURE)(factor * values[d]);
    return head;
}

// Clamps `position` to the `length` pixels from `start`. Returns its cell's index from `start`, and sets `fraction`.
INLINE int locate_cell(float position, int start, int length, float *fraction) {
    float end = 2 * (start + length), cell_position = fminf(fmaxf(2 * position, 2 * start), end - 2);
    float cell = fmaxf(fminf(floorf(cell_position), end - 3), 2 * start);
    *fraction = cell_position - cell;
    return (int)cell - 2 * start;
}

// A view's flow, and the `height` rows of its features that start at row `top`. A missing view has height 0.
typedef struct { const float *flow; const Head *features; int top, height, swap_eyes; } View;
#define VIEW_PARAMETERS(v) const float *v##_flow, const Head *v##_features, int v##_top, int v##_height, int v##_swap
#define VIEW_FIELDS(v) {v##_flow, v##_features, v##_top, v##_height, v##_swap}
#define MAP_VIEWS(f, name) f(name##0), f(name##1), f(name##2), f(name##3), f(name##4)
#define VIEWS(name) MAP_VIEWS(VIEW_PARAMETERS, name)

// An item's coordinates, and its features in the center frame.
typedef struct { Head center[4]; index_t pixel, plane_size; int head, eye, y, x, width; } Query;

INLINE Query load_query(index_t i, const Head *center, int top, int row_count, int width) {
    Query q;
    q.head = i % HEAD_COUNT;
    q.pixel = i / HEAD_COUNT;
    q.plane_size = row_count * width;
    q.width = width;
    q.eye = q.pixel / q.plane_size;
    q.y = top + q.pixel / width % row_count;
    q.x = q.pixel % width;
    for (int cell = 0; cell < 4; cell++)
        q.center[cell] = center[(q.pixel * 4 + cell) * HEAD_COUNT + q.head];
    return q;
}

// Returns sin(2 pi flow). The fast sine is accurate only between -pi and pi.
INLINE float compute_phase_sine(float flow) { return FAST_SINE(6.2831853f * (flow - rintf(flow))); }
INLINE float load_flow(Query q, View view, int axis) { return view.flow[(q.eye + axis) * q.plane_size + q.pixel]; }

// Warps `view` on the sub-pixel grid and subtracts the center. Computing this twice moves less memory than storing it.
INLINE void compute_residual(float residual[4][HEAD_DIM], Query q, View view) {
    float fraction_y, fraction_x, rows[3][2][HEAD_DIM];
    int first_row = locate_cell(q.y + load_flow(q, view, 1), view.top, view.height, &fraction_y);
    int first_column = locate_cell(q.x + load_flow(q, view, 0), 0, q.width, &fraction_x);
    for (int j = 0; j < 3; j++) {
        Head cells[3];
        for (int k = 0; k < 3; k++) {
            unsigned row = first_row + j, column = first_column + k;
            // The third cell is out of range only if a side is one pixel long.
            row -= row == 2 * view.height ? 2 : 0;
            column -= column == 2 * q.width ? 2 : 0;
            index_t source = ((q.eye ^ view.swap_eyes) * view.height + row / 2) * q.width + column / 2;
            cells[k] = view.features[(source * 4 + row % 2 * 2 + column % 2) * HEAD_COUNT + q.head];
        }
        for (int k = 0; k < 2; k++)
            for (int d = 0; d < HEAD_DIM; d++)
                rows[j][k][d] =
                    lerp(FROM(FEATURE)(cells[k].values[d]), FROM(FEATURE)(cells[k + 1].values[d]), fraction_x);
    }
    FOR_EACH_VALUE(cell, d) {
        float warped = lerp(rows[cell / 2][cell % 2][d], rows[cell / 2 + 1][cell % 2][d], fraction_y);
        residual[cell][d] = warped - FROM(FEATURE)(q.center[cell].values[d]);
    }
}

// Computes the input of `Attention.refine`: the log norm of each view's residual, and then that of the center.
KERNEL(compute_residual_norms, FEATURE *log_norms, const Head *center, int top, int row_count, int width,
       VIEWS(views)) {
    FOR_EACH_ITEM(i) {
        Query q = load_query(i, center, top, row_count, width);
        View views[VIEW_COUNT] = {MAP_VIEWS(VIEW_FIELDS, views)};
        UNROLLED for (int v = 0; v <= VIEW_COUNT; v++) {
            float residual[4][HEAD_DIM] = {{0}}, norm = 0;
            if (v < VIEW_COUNT && views[v].height)
                compute_residual(residual, q, views[v]);
            FOR_EACH_VALUE(cell, d)
                norm += v < VIEW_COUNT ? fabsf(residual[cell][d]) : FROM(FEATURE)(q.center[cell].values[d]);
            float log_norm = logf(norm / (4 * HEAD_DIM) + (float)NORM_EPSILON) + LOG_NORM_OFFSET;
            log_norms[(q.pixel * (VIEW_COUNT + 1) + v) * HEAD_COUNT + q.head] = TO(FEATURE)(log_norm);
        }
    }
}

// Computes the softmax over the views, and then `ViewAggregation`. It writes ten cells per pixel: the center's four,
// the residual sum's four, and the quadrature sums for x and y.
KERNEL(aggregate_views, Head *aggregated, const FEATURE *logits, const Head *center, int top, int row_count, int width,
       VIEWS(views)) {
    FOR_EACH_ITEM(i) {
        Query q = load_query(i, center, top, row_count, width);
        View views[VIEW_COUNT] = {MAP_VIEWS(VIEW_FIELDS, views)};
        float denominator = 1, residual[4][HEAD_DIM], sums[6][HEAD_DIM] = {{0}};
        UNROLLED for (int v = 0; v < VIEW_COUNT; v++) {
            float logit = FROM(FEATURE)(logits[(q.pixel * VIEW_COUNT + v) * HEAD_COUNT + q.head]);
            float exp_logit = expf(fminf(logit, MAX_LOGIT));
            denominator += exp_logit;
            if (views[v].height) {
                float sine_x = compute_phase_sine(load_flow(q, views[v], 0));
                float sine_y = compute_phase_sine(load_flow(q, views[v], 1));
                compute_residual(residual, q, views[v]);
                FOR_EACH_VALUE(cell, d) {
                    float weighted = exp_logit * residual[cell][d];
                    sums[cell][d] += weighted;
                    sums[4][d] += sine_x * weighted;
                    sums[5][d] += sine_y * weighted;
                }
            }
        }
        Head *output = aggregated + q.pixel * 10 * HEAD_COUNT + q.head;
        for (int cell = 0; cell < 4; cell++)
            output[cell * HEAD_COUNT] = q.center[cell];
        for (int cell = 0; cell < 6; cell++)
            output[(4 + cell) * HEAD_COUNT] = scale_to_head(sums[cell], VIEW_COUNT / denominator);
    }
}
