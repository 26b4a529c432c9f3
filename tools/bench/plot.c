#include "tools/bench/plot.h"

#include "common/escape.h"
#include "tools/bench/keys.h"
#include "tools/io/outfile.h"
#include "tools/io/output.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In pixels. Labels are in a column right of the frame, where they cover neither curves nor each other. */
enum {
    LEFT = 84,
    RIGHT = 644,
    TOP = 72,
    MIN_HEIGHT = 400,
    BELOW = 60,
    LABELS = RIGHT + 30,
    LABEL_HEIGHT = 38
};
enum { LETTER_WIDTH = 9, MIN_LABEL_WIDTH = 220, MAX_CURVES = 64, LABEL_SIZE = 2 * RESULT_TEXT_SIZE };

static const char *const colours[] = { "#0b62b8", "#c2410c", "#0f7b52", "#9333a8",
                                       "#8a6a00", "#c0265f", "#0e7490", "#44403c" };

/* From one power of ten to another. */
struct axis {
    double low, high;
};

struct curve {
    const struct result *points, *fastest;
    size_t count;
    const char *colour;
    char label[LABEL_SIZE];
    double label_y;
};

struct plot {
    FILE *file;
    struct axis latency, rate;
    double bottom, width;
    bool operation_varies, bits_vary, keys_vary;
    const char *device; /* NULL unless there is just one */
    struct curve curves[MAX_CURVES];
    size_t curve_count;
};

static int order(unsigned long one, unsigned long other)
{
    return (one > other) - (one < other);
}

static int compare_curves(const struct result *one, const struct result *other)
{
    const struct setting *a = &one->setting, *b = &other->setting;
    int by = strcmp(one->name, other->name);

    by = by != 0 ? by : order(a->interface, b->interface);
    by = by != 0 ? by : order(a->operation, b->operation);
    by = by != 0 ? by : order(a->bits, b->bits);
    return by != 0 ? by : order(a->keys, b->keys);
}

static int compare_points(const void *first, const void *second)
{
    const struct result *one = first, *other = second;
    int by = compare_curves(one, other);

    return by != 0 ? by : order(one->setting.in_flight, other->setting.in_flight);
}

static int compare_speeds(const void *first, const void *second)
{
    double one = ((const struct curve *)first)->fastest->per_second;
    double other = ((const struct curve *)second)->fastest->per_second;

    return (one < other) - (one > other);
}

/* A saved zero has no logarithm. */
static double exponent_of(double value)
{
    return log10(fmax(value, 1e-4));
}

static void widen(struct axis *axis, double value)
{
    axis->low = fmin(axis->low, floor(exponent_of(value)));
    axis->high = fmax(axis->high, floor(exponent_of(value)) + 1);
}

static double x_of(const struct plot *plot, double milliseconds)
{
    return LEFT + (RIGHT - LEFT) * (exponent_of(milliseconds) - plot->latency.low) /
                      (plot->latency.high - plot->latency.low);
}

static double y_of(const struct plot *plot, double rate)
{
    return plot->bottom -
           (plot->bottom - TOP) * (exponent_of(rate) - plot->rate.low) / (plot->rate.high - plot->rate.low);
}

static bool find_curves(struct plot *plot, const struct result *results, size_t count)
{
    struct curve *curve = NULL;
    bool devices_vary = false;

    for (const struct result *result = results; result < results + count; result++) {
        if (curve == NULL || compare_curves(curve->points, result) != 0) {
            if (plot->curve_count == MAX_CURVES)
                return false;
            curve = &plot->curves[plot->curve_count++];
            curve->points = curve->fastest = result;
        }
        curve->count++;
        if (result->per_second > curve->fastest->per_second)
            curve->fastest = result;
        widen(&plot->latency, result->p50_ms);
        widen(&plot->rate, result->per_second);
        plot->operation_varies |= result->setting.operation != results->setting.operation;
        plot->bits_vary |= result->setting.bits != results->setting.bits;
        plot->keys_vary |= result->setting.keys != results->setting.keys;
        if (result->device[0] != '\0') {
            devices_vary |= plot->device != NULL && strcmp(plot->device, result->device) != 0;
            plot->device = result->device;
        }
    }
    if (devices_vary)
        plot->device = NULL;
    return true;
}

/* Appends those parts of a setting that vary between curves, or those that do not. */
static void describe(const struct plot *plot, const struct setting *setting, bool varying,
                     char text[LABEL_SIZE])
{
    char *at = text + strlen(text), *end = text + LABEL_SIZE;

    if (plot->bits_vary == varying)
        at += snprintf(at, (size_t)(end - at), ", %s", key_name(setting->bits, (char[KEY_NAME_SIZE]){ 0 }));
    if (plot->operation_varies == varying)
        at += snprintf(at, (size_t)(end - at), ", %s", operation_names[setting->operation]);
    if (plot->keys_vary == varying)
        snprintf(at, (size_t)(end - at), ", %lu key%s", setting->keys, setting->keys == 1 ? "" : "s");
}

/* Each label is level with its curve's top, unless those above or the frame's foot push it away. */
static void place_labels(struct plot *plot)
{
    double limit = TOP + 6;

    plot->bottom = TOP + fmax(MIN_HEIGHT, (double)plot->curve_count * LABEL_HEIGHT);
    plot->width = LABELS + MIN_LABEL_WIDTH;
    qsort(plot->curves, plot->curve_count, sizeof(*plot->curves), compare_speeds);
    for (size_t i = 0; i < plot->curve_count; i++) {
        struct curve *curve = &plot->curves[i];
        const struct result *result = curve->fastest;
        bool in_module = result->setting.interface != INTERFACE_LIBCRYPTO;
        double lowest = plot->bottom - (double)(plot->curve_count - 1 - i) * LABEL_HEIGHT;

        snprintf(curve->label, LABEL_SIZE, "%s%s%s", result->name, in_module ? ", " : "",
                 in_module ? interface_names[result->setting.interface] : "");
        describe(plot, &result->setting, true, curve->label);
        plot->width = fmax(plot->width, LABELS + 12 + (double)strlen(curve->label) * LETTER_WIDTH);
        curve->colour = colours[i % (sizeof(colours) / sizeof(*colours))];
        curve->label_y = fmin(fmax(y_of(plot, result->per_second), limit), lowest);
        limit = curve->label_y + LABEL_HEIGHT;
    }
}

/* XML has no place for control characters or bad UTF-8, so text is first made fit for a terminal. */
static void put_text(FILE *file, const char *text)
{
    char shown[ESCAPED_SIZE(LABEL_SIZE)];

    escape_terminal(shown, sizeof(shown), text, strlen(text));
    for (const char *at = shown; *at != '\0'; at++)
        fprintf(file, strchr("<>&", *at) != NULL ? "&#%d;" : "%c", *at);
}

/* To three significant digits, with commas between thousands. */
static void put_number(FILE *file, double value)
{
    char digits[32];

    if (value < 1000) {
        fprintf(file, "%.*g", value < 999.5 ? 3 : 4, value);
        return;
    }
    double unit = pow(10, floor(log10(value)) - 2);
    int length = snprintf(digits, sizeof(digits), "%.0f", round(value / unit) * unit);
    for (int i = 0; i < length; i++)
        fprintf(file, "%s%c", i > 0 && (length - i) % 3 == 0 ? "," : "", digits[i]);
}

static void draw_grid(const struct plot *plot, const struct axis *axis)
{
    bool vertical = axis == &plot->latency;

    for (int power = (int)axis->low; power <= (int)axis->high; power++) {
        for (int step = 1; step < (power < (int)axis->high ? 10 : 2); step++) {
            double value = step * pow(10, power), x = x_of(plot, value), y = y_of(plot, value);

            fprintf(plot->file, "<path d='M%.1f %.1f%c%.1f' stroke='%s'/>\n", vertical ? x : LEFT,
                    vertical ? TOP : y, vertical ? 'V' : 'H', vertical ? plot->bottom : RIGHT,
                    step == 1 ? "#c8ccd2" : "#f0f1f4");
            if (step > 1)
                continue;
            fprintf(plot->file, "<text x='%.1f' y='%.1f' text-anchor='%s'>", vertical ? x : LEFT - 8,
                    vertical ? plot->bottom + 20 : y + 4, vertical ? "middle" : "end");
            put_number(plot->file, value);
            fputs("</text>\n", plot->file);
        }
    }
}

static void draw_curve(const struct plot *plot, const struct curve *curve)
{
    FILE *file = plot->file;
    double top = y_of(plot, curve->fastest->per_second);

    fprintf(file, "<g fill='%s' stroke='%s'>\n", curve->colour, curve->colour);
    fprintf(file, "<path d='M%.1f %.1fH%dL%d %.1f' fill='none' stroke-dasharray='2 4' opacity='0.7'/>\n",
            x_of(plot, curve->fastest->p50_ms), top, RIGHT, LABELS - 5, curve->label_y);
    fputs("<polyline fill='none' stroke-width='2.2' stroke-linejoin='round' points='", file);
    for (const struct result *point = curve->points; point < curve->points + curve->count; point++)
        fprintf(file, "%.1f,%.1f ", x_of(plot, point->p50_ms), y_of(plot, point->per_second));
    fputs("'/>\n", file);
    for (const struct result *point = curve->points; point < curve->points + curve->count; point++)
        fprintf(file, "<circle cx='%.1f' cy='%.1f' r='3'/>\n", x_of(plot, point->p50_ms),
                y_of(plot, point->per_second));
    fprintf(file, "<text x='%d' y='%.1f' stroke='none' font-weight='bold'>", LABELS, curve->label_y + 4);
    put_text(file, curve->label);
    fprintf(file, "</text>\n</g>\n<text x='%d' y='%.1f' font-size='12'>", LABELS, curve->label_y + 19);
    put_number(file, curve->fastest->per_second);
    fputs(" a second at ", file);
    put_number(file, curve->fastest->p50_ms);
    fputs(" ms</text>\n", file);
}

/* The picture has a background of its own, so that it reads the same on light and dark pages. */
static void draw(const struct plot *plot)
{
    FILE *file = plot->file;
    char title[LABEL_SIZE] = "Throughput against latency";

    describe(plot, &plot->curves[0].fastest->setting, false, title);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%.0f' height='%.0f' viewBox='0 0 %.0f %.0f' "
            "role='img' font-family='sans-serif' font-size='13' fill='#3a4049'>\n<title>%s</title>\n"
            "<rect width='100%%' height='100%%' rx='8' fill='#fff'/>\n"
            "<text x='%d' y='30' font-size='17' font-weight='bold' fill='#14181d'>%s</text>\n"
            "<text x='%d' y='52'>Operations a second, as the number in flight grows",
            plot->width, plot->bottom + BELOW, plot->width, plot->bottom + BELOW, title, LEFT, title, LEFT);
    if (plot->device != NULL) {
        fputs(". GPU: ", file);
        put_text(file, plot->device);
    }
    fprintf(file,
            "</text>\n<text x='%d' y='%.0f' text-anchor='middle'>Median latency of a call, in ms</text>\n",
            (LEFT + RIGHT) / 2, plot->bottom + 44);
    draw_grid(plot, &plot->latency);
    draw_grid(plot, &plot->rate);
    for (size_t i = plot->curve_count; i > 0; i--)
        draw_curve(plot, &plot->curves[i - 1]);
    fputs("</svg>\n", file);
}

bool plot_write(const char *path, struct result *results, size_t count)
{
    struct plot plot = { .latency = { INFINITY, -INFINITY }, .rate = { INFINITY, -INFINITY } };
    struct outfile file;
    struct stat status;

    qsort(results, count, sizeof(*results), compare_points);
    if (!find_curves(&plot, results, count) || plot.curve_count == 0) {
        output_error("a plot takes from 1 to %d curves", MAX_CURVES);
        return false;
    }
    place_labels(&plot);
    /* A pipe or a device cannot be replaced, so it is written directly. */
    bool direct = stat(path, &status) == 0 && !S_ISREG(status.st_mode), ok = false;
    if (!direct && !(outfile_choose(&file, path, true) && outfile_open(&file, DEFFILEMODE)))
        return false;
    if ((plot.file = direct ? fopen(path, "we") : fdopen(dup(file.descriptor), "w")) != NULL) {
        draw(&plot);
        ok = !ferror(plot.file);
        ok &= fclose(plot.file) == 0;
    }
    if (!ok)
        output_error("%s: %m", path);
    return direct ? ok : outfile_finish(&file, ok);
}
