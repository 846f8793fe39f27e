/* The options of brokers, workers and devices, which several verbs take or pass on. */
#pragma once

#include "broker/server.h"
#include "tools/cli/options.h"
#include "worker/worker.h"

extern const kq_option kq_broker_options[];
extern const kq_option kq_worker_limit_options[];
extern const kq_option kq_device_name_options[]; /* --device */
extern const kq_option kq_device_tuning_options[];
extern const kq_option kq_security_options[]; /* every verb takes these */
extern const kq_option kq_log_options[];      /* --quiet */

/* As given: the device's name may be NULL or "auto". */
extern const kq_option kq_retention_options[]; /* one of kq_broker_options, alone */
bool kq_settings_retention(kq_retention *retention, kq_error *err);

kq_server_options kq_settings_broker(void);
kq_worker_options kq_settings_worker(void);
kq_security kq_settings_security(void);
const char *kq_settings_http(void); /* NULL if there is to be no listener */

/* The names that --device stands for, at least one: "auto" is every GPU, or else the CPU. */
GStrv kq_settings_devices(kq_error *err);

/* Sets up this process's log as --quiet asks. */
void kq_settings_start_log(const char *role);
