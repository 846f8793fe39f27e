#include "tools/doctor/findings.h"

#include "tools/cli/print.h"

static const char *const verdicts[] = {
    [KQ_FINE] = "ok", [KQ_WARNING] = "warning", [KQ_PROBLEM] = "problem"};

void kq_find(json_t *findings, const char *check, kq_severity severity, const char *advice,
             const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *found = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    json_array_append_new(findings, json_pack("{s:s, s:s, s:o, s:s*}", "check", check, "verdict",
                                              verdicts[severity], "found", kq_json_of_text(found),
                                              "advice", severity == KQ_FINE ? NULL : advice));
}

bool kq_findings_have_problem(const json_t *findings)
{
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (g_str_equal(kq_text_at(json_array_get(findings, i), "verdict"), verdicts[KQ_PROBLEM]))
            return true;
    return false;
}
