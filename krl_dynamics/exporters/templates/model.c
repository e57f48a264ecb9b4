{{ comment(description) }}

#include <math.h>

{% for name, value in sizes.items() %}
#define {{ PREFIX }}_{{ name }} {{ value }}
{% endfor %}

/* The result may overwrite the first argument. u may be NULL if there are no inputs. */
{% for head, purpose in declarations.items() %}
{{ head }}; {{ comment([purpose]) }}
{% endfor %}

{{ tables }}
{% for function in functions %}

{{ function }}
{% endfor %}
