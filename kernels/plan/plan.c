#include "kernels/plan/plan.h"

#include "kernels/math/elements.h"

#define DOMAIN_ROW(constant, name, stored, domain, widened, narrowed)                              \
    [constant] = KQ_DOMAIN_##domain,

kq_domain kq_domain_of(kq_dtype dtype)
{
    static const kq_domain domains[KQ_DTYPE_COUNT] = {KQ_ELEMENTS(DOMAIN_ROW)};
    return domains[dtype];
}

int kq_node_add_operand(kq_node *node, kq_view view, bool written)
{
    node->operands = g_renew(kq_operand, node->operands, node->operand_count + 1);
    node->operands[node->operand_count] = (kq_operand){view, written};
    return node->operand_count++;
}

int kq_node_add_term(kq_node *node, kq_term term)
{
    node->terms = g_renew(kq_term, node->terms, node->term_count + 1);
    node->terms[node->term_count] = term;
    return node->term_count++;
}

void kq_node_free(void *node)
{
    kq_node *self = node;
    if (!self)
        return;
    g_free(self->operands);
    g_free(self->terms);
    g_free(self->args);
    g_free(self);
}

void kq_layout_free(kq_layout *layout)
{
    if (!layout)
        return;
    g_free(layout->inputs.ports);
    g_free(layout->outputs.ports);
    g_free(layout->state.ports);
    g_free(layout);
}

void kq_plan_free(kq_plan *plan)
{
    if (!plan)
        return;
    kq_layout_free(plan->layout);
    g_array_unref(plan->blocks);
    g_ptr_array_unref(plan->nodes);
    g_ptr_array_unref(plan->failures);
    g_free(plan);
}

size_t kq_plan_bytes(const kq_plan *plan)
{
    size_t bytes = sizeof *plan + plan->blocks->len * sizeof(kq_allocation);
    for (size_t i = 0; i < plan->nodes->len; i++) {
        const kq_node *node = plan->nodes->pdata[i];
        bytes += sizeof *node + node->operand_count * sizeof(kq_operand) +
                 node->term_count * sizeof(kq_term);
    }
    return bytes;
}

kq_place kq_frame_block(const kq_frame *frame, int block)
{
    const kq_allocation *found = kq_plan_block(frame->plan, block);
    if (kq_block_is_shared(found))
        return (kq_place){frame->spaces[found->space] + found->offset, 0};
    return (kq_place){frame->spaces[found->space] + found->offset * frame->capacity, found->size};
}

kq_place kq_frame_operand(const kq_frame *frame, const kq_node *node, int operand)
{
    const kq_view *view = &node->operands[operand].view;
    kq_place place = kq_frame_block(frame, view->block);
    place.address += view->first * kq_dtype_size(view->dtype);
    return place;
}
