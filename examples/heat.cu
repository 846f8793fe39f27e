// One step of heat diffusion on a plate with insulated edges. It is stable for rates up to 0.25.

constexpr int WIDTH = 32; // of a block, as in heat.json
constexpr int HEIGHT = 8;

extern "C" __global__ void diffuse(const float *before, float *after, float rate, int h, int w)
{
    __shared__ float tile[HEIGHT + 2][WIDTH + 2];
    int left = blockIdx.x * WIDTH;
    int top = blockIdx.y * HEIGHT;
    for (int i = threadIdx.y * WIDTH + threadIdx.x; i < (HEIGHT + 2) * (WIDTH + 2);
         i += HEIGHT * WIDTH) {
        int row = i / (WIDTH + 2);
        int column = i % (WIDTH + 2);
        int y = min(max(top + row - 1, 0), h - 1);
        int x = min(max(left + column - 1, 0), w - 1);
        tile[row][column] = before[y * w + x];
    }
    __syncthreads();

    int x = threadIdx.x + 1;
    int y = threadIdx.y + 1;
    float around = tile[y - 1][x] + tile[y + 1][x] + tile[y][x - 1] + tile[y][x + 1];
    if (top + y <= h && left + x <= w)
        after[(top + y - 1) * w + left + x - 1] = tile[y][x] + rate * (around - 4 * tile[y][x]);
}
