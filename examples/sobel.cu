/* The strength of the edge at each inner pixel. An ordinary kernel for one image: kernq batches it.
 */
extern "C" __global__ void sobel(const float *image, float *edges, float gain, int h, int w)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w - 2 || y >= h - 2)
        return;
    const float *top = image + y * w + x;
    const float *middle = top + w;
    const float *bottom = middle + w;
    float across = top[2] - top[0] + 2 * (middle[2] - middle[0]) + bottom[2] - bottom[0];
    float down = bottom[0] - top[0] + 2 * (bottom[1] - top[1]) + bottom[2] - top[2];
    edges[y * (w - 2) + x] = gain * sqrtf(across * across + down * down);
}
