/* Makes the data folder and the socket this broker's alone. */
#pragma once

#include "common/credentials.h"

/* What claiming a folder asks of it. They change nothing. */
bool kq_folder_check_owner(const char *dir, kq_error *err);
bool kq_folder_check_local(const char *dir, kq_error *err);

/* Both return a descriptor that holds a lock until it is closed, or -1. */
int kq_folder_claim(const char *dir, kq_error *err);
int kq_socket_path_claim(const char *path, kq_error *err);

/* Loads the broker's own key pair from the claimed folder, or makes it. */
bool kq_folder_load_key(const char *dir, kq_credentials *credentials, bool *is_new, kq_error *err);

/* Gives a copy of a folder the same key pair, if there is one, so that key files fit it. */
bool kq_folder_copy_key(const char *dir, const char *dest, kq_error *err);
