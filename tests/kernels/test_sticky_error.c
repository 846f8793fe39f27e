/* A program of its own, since its process cannot use the GPU afterwards. */
#include "tests/kernels/rig.h"
#include "tests/kernels/users_kernels.h"

TEST(a_fault_ends_the_device_and_is_named)
{
    rig_need_gpu();
    kq_error err;
    g_autoptr(rig) tally = rig_new(rig_device(), "%s", TALLY_PIPELINE);
    int32_t runs;
    kq_task task = {.inputs = &(int32_t){-1}, .outputs = &runs};
    kq_launch launch = {.model = tally->model, .tasks = &task, .count = 1};
    bool started = kq_device_start(tally->device, &launch, &err);
    while (started && !kq_device_ready(tally->device))
        g_usleep(100);
    assert_refused(started && kq_device_finish(tally->device, &err), err, KQ_ERR_DEVICE,
                   "CUDA_ERROR_LAUNCH_FAILED");
    task.inputs = &(int32_t){0};
    assert_refused(kq_device_start(tally->device, &launch, &err), err, KQ_ERR_DEVICE,
                   "CUDA_ERROR_LAUNCH_FAILED");
}

int main(void)
{
    const struct CMUnitTest cases[] = {cmocka_unit_test(a_fault_ends_the_device_and_is_named)};
    return run_on_each_device(cases);
}
