/* The FMI 2.0 interface to the equations in model.h. It is the same for every model. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "fmi2Functions.h"

enum { NEVER, UNTIL_START, ALWAYS };  /* When a variable can be set. */
enum { UNSET, AS_DEFAULT, CHANGED };  /* What was done to its start value. */
enum { WIDTH = INPUTS + DELAYS + 1 }; /* The inputs and the delayed inputs; C has no empty arrays. */

typedef struct {
    double t, u[INPUTS + 1];
} Change;

/* All that fmi2GetFMUstate copies. */
typedef struct {
    double t, x[STATES];
    double set[VARIABLES];    /* The start values, inputs and parameters. */
    double values[VARIABLES]; /* What fmi2GetReal gives, while `fresh`. */
    double dead_time[DELAYS + 1];
    unsigned char given[VARIABLES];
    int started, fresh;
    Change *history; /* The inputs, as far back as the longest dead time. */
    size_t count, room;
} State;

typedef struct {
    State now;
    fmi2CallbackLogger logger;
    fmi2ComponentEnvironment environment;
    char name[128];
} Instance;

static fmi2Status fail(fmi2Component c, const char *format, unsigned number)
{
    const Instance *instance = c;
    if (instance->logger)
        instance->logger(instance->environment, instance->name, fmi2Error, "logStatusError", format, number);
    return fmi2Error;
}

static void restart(State *s)
{
    free(s->history);
    memset(s, 0, sizeof *s);
    memcpy(s->set, start_values, sizeof s->set);
    memcpy(s->given, preset, sizeof s->given);
}

/* Times this close are the same. */
static double round_off(double t) { return 1e-9 * MAX_STEP + 1e-15 * fabs(t); }

/* The place in the history of the inputs at a time. Before the first step, they keep their first values. */
static size_t change_at(const State *s, double t)
{
    size_t low = 0, high = s->count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        *(s->history[middle].t <= t + round_off(s->t) ? &low : &high) = middle;
    }
    return low;
}

/* Fill in the inputs and the delayed inputs. The result is the time at which one of those next changes. */
static double inputs_now(const State *s, double *u)
{
    double next = INFINITY;
    memcpy(u, s->set + INPUT, INPUTS * sizeof *u);
    for (int k = 0; k < DELAYS; k++) {
        const size_t at = change_at(s, s->t - s->dead_time[k]);
        const int late = s->count && s->dead_time[k] > round_off(s->t);
        u[INPUTS + k] = (late ? s->history[at].u : u)[delayed_input[k]];
        if (late && at + 1 < s->count) next = fmin(next, s->history[at + 1].t + s->dead_time[k]);
    }
    return next;
}

/* Add the inputs to the history. The result is 0 if there is no memory for that. */
static int remember(State *s)
{
    const size_t size = INPUTS * sizeof(double);
    if (!DELAYS || (s->count && !memcmp(s->history[s->count - 1].u, s->set + INPUT, size))) return 1;
    if (s->count == s->room) {
        double longest = 0;
        for (int k = 0; k < DELAYS; k++) longest = fmax(longest, s->dead_time[k]);
        const size_t spent = change_at(s, s->t - longest), kept = s->count - spent;
        Change *history = malloc((2 * kept + 16) * sizeof *history);
        if (!history) return 0;
        if (kept) memcpy(history, s->history + spent, kept * sizeof *history);
        free(s->history);
        s->history = history, s->count = kept, s->room = 2 * kept + 16;
    }
    s->history[s->count].t = s->t;
    memcpy(s->history[s->count++].u, s->set + INPUT, size);
    return 1;
}

static int most_given(const State *s, int first)
{
    int most = UNSET;
    for (int i = first; i < first + COORDINATES; i++) most = s->given[i] > most ? s->given[i] : most;
    return most;
}

/* Whether the start is the momenta's, rather than the velocities'. */
static int by_momenta(const State *s) { return most_given(s, COORDINATES) > most_given(s, SIGNAL); }

static void refresh(State *s)
{
    const double *p = s->set + PARAMETER;
    double u[WIDTH], given[STATES];
    if (s->fresh) return;
    inputs_now(s, u);
    if (!s->started) {
        for (int i = 0; i < STATES; i++) given[i] = s->given[i];
        model_start(s->t, s->set, u, p, s->set + SIGNAL, by_momenta(s), given, s->x, s->dead_time);
    }
    memcpy(s->values, s->set, sizeof s->values);
    memcpy(s->values, s->x, sizeof s->x);
    model_values(s->t, s->x, u, p, s->values + RATE, s->values + SIGNAL);
    s->fresh = 1;
}

/* Integrate up to a time, in equal steps between the changes of the delayed inputs. */
static void advance(State *s, double end)
{
    while (s->t < end) {
        double u[WIDTH], until = inputs_now(s, u);
        if (until > end - round_off(end)) until = end;
        const double steps = fmax(ceil((until - s->t) / MAX_STEP - 1e-6), 1), h = (until - s->t) / steps;
        for (double k = 0; k < steps; k++) model_step(s->t + k * h, s->x, u, s->set + PARAMETER, h, s->x);
        s->t = until;
    }
}

static fmi2Status check_finite(fmi2Component c, const char *format)
{
    for (unsigned i = 0; i < STATES; i++)
        if (!isfinite(((Instance *)c)->now.x[i])) return fail(c, format, i);
    return fmi2OK;
}

/* Make `to` a copy of `from`. The result is 0 if there is no memory for that. */
static int copy(State *to, const State *from)
{
    Change *history = malloc((from->room + 1) * sizeof *history);
    if (!history) return 0;
    if (from->count) memcpy(history, from->history, from->count * sizeof *history);
    free(to->history);
    *to = *from;
    to->history = history;
    return 1;
}

#define STATE (&((Instance *)c)->now)
#define NO_MEMORY fail(c, "There is not enough memory.", 0)

const char *fmi2GetTypesPlatform(void) { return "default"; }

const char *fmi2GetVersion(void) { return "2.0"; }

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *functions, fmi2Boolean visible, fmi2Boolean logging)
{
    Instance *instance = calloc(1, sizeof *instance);
    (void)resources, (void)visible, (void)logging;
    if (!instance) return NULL;
    if (name) strncpy(instance->name, name, sizeof instance->name - 1);
    if (functions) instance->logger = functions->logger, instance->environment = functions->componentEnvironment;
    if (!guid || strcmp(guid, GUID) || (type == fmi2ModelExchange && !MODEL_EXCHANGE)) {
        fail(instance, "The GUID or the kind of FMU does not match modelDescription.xml.", 0);
        free(instance);
        return NULL;
    }
    restart(&instance->now);
    return instance;
}

void fmi2FreeInstance(fmi2Component c)
{
    if (c) free(STATE->history);
    free(c);
}

fmi2Status fmi2Reset(fmi2Component c)
{
    restart(STATE);
    return fmi2OK;
}

fmi2Status fmi2SetTime(fmi2Component c, fmi2Real time)
{
    STATE->t = time, STATE->fresh = 0;
    return fmi2OK;
}

fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start,
                               fmi2Boolean has_stop, fmi2Real stop)
{
    (void)has_tolerance, (void)tolerance, (void)has_stop, (void)stop;
    return fmi2SetTime(c, start);
}

fmi2Status fmi2ExitInitializationMode(fmi2Component c)
{
    State *s = STATE;
    double size = 1e-3;
    refresh(s);
    s->started = 1;
    if (most_given(s, COORDINATES) == CHANGED && most_given(s, SIGNAL) == CHANGED)
        return fail(c, "Both momenta and velocities have start values, and each settles the other. Set one kind.", 0);
    for (int i = 0; i < COORDINATES; i++) size += fabs(s->set[SIGNAL + i]);
    for (int i = SIGNAL; i < SIGNAL + COORDINATES; i++)
        if (!by_momenta(s) && !(fabs(s->values[i] - s->set[i]) <= 1e-9 * size))
            return fail(c, "No momentum was found for the start value of #r%u#. Set the momenta instead.", i);
    for (int k = 0; k < DELAYS; k++)
        if (!(s->dead_time[k] >= 0)) return fail(c, "The dead time of #r%u# is negative.", INPUT + delayed_input[k]);
    return check_finite(c, "#r%u# is not finite at the start. Check the start values.");
}

fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference vr[], size_t count, fmi2Real values[])
{
    refresh(STATE);
    for (size_t i = 0; i < count; i++) {
        if (vr[i] >= VARIABLES) return fail(c, "No variable has the value reference %u.", vr[i]);
        values[i] = STATE->values[vr[i]];
    }
    return fmi2OK;
}

fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference vr[], size_t count, const fmi2Real values[])
{
    State *s = STATE;
    for (size_t i = 0; i < count; i++) {
        const fmi2ValueReference k = vr[i];
        if (k >= VARIABLES) return fail(c, "No variable has the value reference %u.", k);
        if (settable[k] == NEVER) return fail(c, "#r%u# is computed, and cannot be set.", k);
        if (s->started && settable[k] == UNTIL_START && values[i] != s->set[k])
            return fail(c, "#r%u# can be set only before the simulation starts.", k);
        if (!(isfinite(values[i]) && least_values[k] <= values[i] && values[i] <= greatest_values[k]))
            return fail(c, "#r%u# must be a finite number within its min and max.", k);
        s->set[k] = values[i], s->given[k] = values[i] == start_values[k] ? AS_DEFAULT : CHANGED, s->fresh = 0;
    }
    return fmi2OK;
}

fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *saved)
{
    if (!*saved) *saved = calloc(1, sizeof(State));
    return *saved && copy(*saved, STATE) ? fmi2OK : NO_MEMORY;
}

fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate saved) { return copy(STATE, saved) ? fmi2OK : NO_MEMORY; }

fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *saved)
{
    (void)c;
    if (*saved) free(((State *)*saved)->history);
    free(*saved);
    *saved = NULL;
    return fmi2OK;
}

/* Co-simulation. */

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real length, fmi2Boolean no_going_back)
{
    (void)no_going_back;
    if (!STATE->started) return fail(c, "A step needs fmi2ExitInitializationMode first.", 0);
    if (!(isfinite(time) && length >= 0 && length < 1e15 * MAX_STEP)) return fail(c, "The step is not valid.", 0);
    fmi2SetTime(c, time);
    if (!remember(STATE)) return NO_MEMORY;
    advance(STATE, time + length);
    return check_finite(c, "#r%u# is no longer finite. Check the inputs, or export again with a shorter dt.");
}

fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Real *value)
{
    *value = STATE->t;
    return kind == fmi2LastSuccessfulTime ? fmi2OK : fmi2Discard;
}

fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Boolean *value)
{
    (void)c;
    *value = 0;
    return kind == fmi2Terminated ? fmi2OK : fmi2Discard;
}

/* Model exchange. */

fmi2Status fmi2SetContinuousStates(fmi2Component c, const fmi2Real x[], size_t count)
{
    if (count != STATES) return fail(c, "There are %u states.", STATES);
    memcpy(STATE->x, x, sizeof STATE->x);
    STATE->fresh = 0;
    return fmi2OK;
}

static fmi2Status by_state(fmi2Component c, int first, fmi2Real values[], size_t count)
{
    if (count != STATES) return fail(c, "There are %u states.", STATES);
    refresh(STATE);
    memcpy(values, STATE->values + first, sizeof STATE->x);
    return fmi2OK;
}

fmi2Status fmi2GetContinuousStates(fmi2Component c, fmi2Real x[], size_t count) { return by_state(c, 0, x, count); }

fmi2Status fmi2GetDerivatives(fmi2Component c, fmi2Real rates[], size_t count) { return by_state(c, RATE, rates, count); }

fmi2Status fmi2GetNominalsOfContinuousStates(fmi2Component c, fmi2Real nominals[], size_t count)
{
    (void)c;
    for (size_t i = 0; i < count; i++) nominals[i] = 1;
    return fmi2OK;
}

fmi2Status fmi2NewDiscreteStates(fmi2Component c, fmi2EventInfo *info)
{
    (void)c;
    memset(info, 0, sizeof *info);
    return fmi2OK;
}

fmi2Status fmi2CompletedIntegratorStep(fmi2Component c, fmi2Boolean no_going_back, fmi2Boolean *event, fmi2Boolean *end)
{
    (void)c, (void)no_going_back;
    *event = *end = 0;
    return fmi2OK;
}

/* What has nothing to do, and what modelDescription.xml does not offer. */

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

#define NOT_OFFERED { return fail(c, "This FMU does not offer that function.", 0); }
#define NO_VARIABLES { return count ? fail(c, "Every variable is a Real.", 0) : fmi2OK; }
#define VARIABLE_LIST fmi2Component c, const fmi2ValueReference vr[], size_t count

fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t count, const fmi2String kinds[]) { return fmi2OK; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2EnterEventMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2EnterContinuousTimeMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2GetEventIndicators(fmi2Component c, fmi2Real indicators[], size_t count) { return fmi2OK; }
fmi2Status fmi2GetStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Status *value) { return fmi2Discard; }
fmi2Status fmi2GetIntegerStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Integer *value) { return fmi2Discard; }
fmi2Status fmi2GetStringStatus(fmi2Component c, const fmi2StatusKind kind, fmi2String *value) { return fmi2Discard; }
fmi2Status fmi2GetInteger(VARIABLE_LIST, fmi2Integer values[]) NO_VARIABLES
fmi2Status fmi2GetBoolean(VARIABLE_LIST, fmi2Boolean values[]) NO_VARIABLES
fmi2Status fmi2GetString(VARIABLE_LIST, fmi2String values[]) NO_VARIABLES
fmi2Status fmi2SetInteger(VARIABLE_LIST, const fmi2Integer values[]) NO_VARIABLES
fmi2Status fmi2SetBoolean(VARIABLE_LIST, const fmi2Boolean values[]) NO_VARIABLES
fmi2Status fmi2SetString(VARIABLE_LIST, const fmi2String values[]) NO_VARIABLES
fmi2Status fmi2SetRealInputDerivatives(VARIABLE_LIST, const fmi2Integer orders[], const fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2GetRealOutputDerivatives(VARIABLE_LIST, const fmi2Integer orders[], fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2GetDirectionalDerivative(VARIABLE_LIST, const fmi2ValueReference known[], size_t known_count,
                                        const fmi2Real seeds[], fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate saved, size_t *size) NOT_OFFERED
fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate saved, fmi2Byte bytes[], size_t size) NOT_OFFERED
fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *saved) NOT_OFFERED
fmi2Status fmi2CancelStep(fmi2Component c) NOT_OFFERED
