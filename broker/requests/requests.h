/* The front door for clients: checks a request's envelope and hands it to its op's handler. */
#pragma once

#include "broker/core/model.h"

/* `request` must be the tree in core->unpacker, of a frame of `size` bytes. */
void kq_requests_receive(kq_core *core, kq_peer *peer, const kq_value *request, size_t size,
                         kq_bytes data);

/* Answers something that could not be parsed at all. */
void kq_requests_refuse(kq_core *core, kq_peer *peer, const kq_error *err);
