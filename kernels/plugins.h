/* The plugins that a device was opened with, and the calls that both backends make to them. */
#pragma once

#include "kernels/device.h"
#include "kernels/plan/plan.h"

typedef struct kq_plugins kq_plugins;
typedef struct kq_plugin_step kq_plugin_step;

/* Adds to the description the name and file digest of each plugin that serves this device. */
kq_plugins *kq_plugins_open(const char *const *paths, bool on_gpu, GString *description,
                            kq_error *err);
void kq_plugins_close(kq_plugins *plugins); /* Accepts NULL. */

kq_plugin_step *kq_plugin_step_new(const kq_plugins *plugins, const kq_node *node, kq_error *err);
void kq_plugin_step_free(kq_plugin_step *step); /* Accepts NULL. */

/* Runs or enqueues the step, and sets `failure` in the tasks that the plugin fails. */
void kq_plugin_step_call(kq_plugin_step *step, const kq_frame *frame, kq_task *tasks, size_t count,
                         void *stream);
