{{ comment(description) }}

#include <math.h>

#if defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__
#error "NaN marks a missing reading, so compile this without -ffast-math."
#endif

{% for name, value in sizes.items() %}
#define {{ PREFIX }}_{{ name }} {{ value }}
{% endfor %}

/* All that the controller remembers from one period to the next. */
typedef struct {
    {{ real }} memory[{{ memory }}];
} {{ prefix }}_state;

/* Start afresh, with no estimate and with the clock at zero. */
void {{ prefix }}_reset({{ prefix }}_state *state);

/* Call this once every {{ PREFIX }}_DT seconds. It fills u with finite inputs within their limits. A reading that is NaN
 * counts as missing.{% if references %} So does a reference, and reference may be NULL: the task's own then holds.{% endif %} */
{% set step %}void {{ prefix }}_step({{ prefix }}_state *state, const {{ real }} *reading, {% if references %}const {{ real }} *reference, {% endif %}{{ real }} *u){% endset %}
{{ step }};

/* The filter's estimate of the state after the latest step. */
void {{ prefix }}_estimate(const {{ prefix }}_state *state, {{ real }} *x);

{{ at_reset }}

{{ tables }}
{% for function in functions %}

static {{ function }}
{% endfor %}

void {{ prefix }}_reset({{ prefix }}_state *state)
{
    for (int i = 0; i < {{ memory }}; i++) state->memory[i] = {{ prefix }}_at_reset[i];
}

{{ step }}
{
{% if references %}
    const {{ real }} unknown[] = { {{ (["NAN"] * references) | join(", ") }} };
    if (!reference) reference = unknown;
{% endif %}
    if (state->memory[0] == 0)
        {{ prefix }}_first(state->memory, reading, {{ "reference, " if references }}state->memory, u);
    else
        {{ prefix }}_later(state->memory, reading, {{ "reference, " if references }}state->memory, u);
}

void {{ prefix }}_estimate(const {{ prefix }}_state *state, {{ real }} *x)
{
{% for place in estimates %}
    x[{{ loop.index0 }}] = state->memory[{{ place }}];
{% endfor %}
}
