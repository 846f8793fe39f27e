/* The broker's figures in Prometheus's text format. */
#pragma once

#include <jansson.h>

/* From a reply to `meters`, with "disk_free_bytes" added. Release with g_free. */
char *kq_metrics_format(const json_t *meters);
