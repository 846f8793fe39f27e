#include "kernels/backend.h"

kq_frame kq_program_frame(const kq_program *program, size_t capacity)
{
    const kq_resident *resident = program->resident;
    kq_frame frame = {.plan = program->plan, .capacity = capacity};
    frame.spaces[KQ_SPACE_WEIGHTS] = resident->address;
    frame.spaces[KQ_SPACE_CONSTANTS] = resident->address + resident->constants_offset;
    return frame;
}

const char *kq_program_reason(const kq_program *program, size_t reason)
{
    return g_string_chunk_insert_const(program->reasons, program->plan->failures->pdata[reason]);
}

void kq_frame_unpack(const kq_frame *frame, const int *blocks, const kq_ports *ports, size_t job,
                     const void *packed)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->ports[i].size)
            memcpy(kq_place_of_job(kq_frame_block(frame, blocks[i]), job),
                   (const char *)packed + ports->ports[i].offset, ports->ports[i].size);
}

void kq_frame_pack(const kq_frame *frame, const int *blocks, const kq_ports *ports, size_t job,
                   void *packed)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->ports[i].size)
            memcpy((char *)packed + ports->ports[i].offset,
                   kq_place_of_job(kq_frame_block(frame, blocks[i]), job), ports->ports[i].size);
}

void kq_report_out_of_memory(size_t needed_bytes, size_t available_bytes, kq_error *err)
{
    kq_error_set(err, KQ_ERR_MEMORY, "out of device memory: %zu bytes needed, %zu available",
                 needed_bytes, available_bytes);
}
