{{ comment(description) }}

#define FMI2_FUNCTION_PREFIX {{ identifier }}_
#define GUID "{{ guid }}"
#define MAX_STEP {{ number(step) }}

/* The value references run through the states, their rates, the inputs, the parameters, and then the signals: the
 * velocities, outputs and readings. */
enum {
{% for name, count in counts.items() %}
    {{ name }} = {{ count }},
{% endfor %}
    RATE = STATES,
    INPUT = RATE + STATES,
    PARAMETER = INPUT + INPUTS,
    SIGNAL = PARAMETER + PARAMETERS,
    VARIABLES = SIGNAL + SIGNALS
};

{% for array in arrays %}
{{ array }}
{% endfor %}
static const unsigned char settable[] = { {{ settable | join(", ") }} }; /* 1 until the start, 2 at any time */
static const unsigned char preset[] = { {{ preset | join(", ") }} }; /* Named under the system's [start] */

static const int delayed_input[] = { {{ (sources + [0]) | join(", ") }} };

{{ tables }}

{% for function in functions %}
static {{ function }}

{% endfor %}
