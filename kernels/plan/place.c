#include "kernels/plan/plan.h"

typedef struct {
    size_t start;
    size_t end;
    size_t last_use;
} tenancy;

typedef struct {
    kq_plan *plan;
    size_t *last_use; /* for each block, the index of a node */
    bool *placed;
    GArray *tenants; /* of scratch memory, by address */
} placer;

/* Takes the lowest gap that fits, once the blocks that died before node `now` have left. */
static size_t take_scratch(placer *self, size_t size, size_t now, size_t last_use)
{
    size_t start = 0;
    guint at = 0;
    while (at < self->tenants->len) {
        tenancy tenant = g_array_index(self->tenants, tenancy, at);
        if (tenant.last_use < now) {
            g_array_remove_index(self->tenants, at);
            continue;
        }
        if (start + size <= tenant.start)
            break;
        start = tenant.end;
        at++;
    }
    tenancy taken = {start, start + size, last_use};
    g_array_insert_val(self->tenants, at, taken);
    return start;
}

static void place_block(placer *self, int index, size_t now)
{
    kq_allocation *block = kq_plan_block(self->plan, index);
    if (self->placed[index] || kq_block_is_shared(block))
        return;
    size_t size = kq_round_up(block->size, KQ_BLOCK_ALIGNMENT);
    size_t *used = &self->plan->space_bytes[block->space];
    block->offset = block->space == KQ_SPACE_SCRATCH
                        ? take_scratch(self, size, now, self->last_use[index])
                        : *used;
    *used = MAX(*used, block->offset + size);
    self->placed[index] = true;
}

static void place_ports(placer *self, const int *blocks, const kq_ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        place_block(self, blocks[i], 0);
}

void kq_plan_place(kq_plan *plan)
{
    g_autofree size_t *last_use = g_new0(size_t, plan->blocks->len);
    g_autofree bool *placed = g_new0(bool, plan->blocks->len);
    g_autoptr(GArray) tenants = g_array_new(false, false, sizeof(tenancy));
    placer self = {plan, last_use, placed, tenants};
    for (size_t i = 0; i < plan->nodes->len; i++) {
        const kq_node *node = plan->nodes->pdata[i];
        for (int j = 0; j < node->operand_count; j++)
            last_use[node->operands[j].view.block] = i;
    }
    for (size_t i = 0; i < plan->layout->state.count; i++)
        last_use[plan->next_states[i]] = SIZE_MAX;

    place_ports(&self, plan->inputs, &plan->layout->inputs);
    place_ports(&self, plan->outputs, &plan->layout->outputs);
    place_ports(&self, plan->states, &plan->layout->state);
    for (size_t i = 0; i < plan->nodes->len; i++) {
        const kq_node *node = plan->nodes->pdata[i];
        for (int j = 0; j < node->operand_count; j++)
            place_block(&self, node->operands[j].view.block, i);
    }
}
