#include "tools/cli/local.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/socket.h"
#include "journal/segments.h"
#include "tools/cli/children.h"
#include "tools/cli/settings.h"

bool kq_is_listening(const char *endpoint)
{
    kq_error unused;
    const char *path = kq_endpoint_path(endpoint, &unused);
    if (!path)
        return false;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_strlcpy(address.sun_path, path, sizeof address.sun_path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connects = connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return connects;
}

/* Commands take turns, so that none comes to rely on a broker that another is about to stop. */
static bool await_turn(kq_local_queue *queue, const char *dir, kq_error *err)
{
    g_autofree char *path = g_build_filename(dir, "run.lock", NULL);
    if (g_mkdir_with_parents(dir, 0700) != 0)
        return kq_fail_errno(err, "make the folder %s", dir);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return kq_fail_errno(err, "open %s", path);
    queue->lock_fd = fd;
    return flock(fd, LOCK_EX) == 0 || kq_fail_errno(err, "lock %s", path);
}

static int await_exit(kq_local_queue *queue)
{
    int status = 0;
    waitpid(queue->pid, &status, 0);
    queue->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : KQ_EXIT_FAILED;
}

static bool start_child(kq_local_queue *queue, kq_cli *cli, GStrvBuilder *builder, kq_error *err)
{
    g_strv_builder_add_many(builder, "--quiet", "--json", "--dir", cli->dir, NULL);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    int output_fd;
    kq_cli_use_own_broker(cli);
    queue->pid = kq_child_start(command, &(kq_child_options){SIGTERM, &output_fd, 0}, err);
    if (!queue->pid)
        return false;
    if (kq_child_read_line(output_fd))
        return true;
    cli->exit_code = await_exit(queue);
    return kq_fail(err, KQ_ERR_UNAVAILABLE,
                   "no broker is running, and a temporary one did not start");
}

static bool start_unless_running(kq_local_queue *queue, kq_cli *cli, GStrvBuilder *command,
                                 kq_error *err)
{
    if (!kq_cli_has_own_endpoint(cli))
        return true; /* that broker is someone else's to start */
    if (!kq_endpoint_path(cli->endpoint, err) || !await_turn(queue, cli->dir, err))
        return false;
    if (!kq_is_listening(cli->endpoint))
        return start_child(queue, cli, command, err);
    kq_local_queue_stop(queue);
    return true;
}

bool kq_local_queue_start(kq_local_queue *queue, kq_cli *cli, kq_error *err)
{
    const kq_option *const groups[] = {kq_broker_options, kq_worker_limit_options,
                                       kq_device_name_options, kq_device_tuning_options, NULL};
    g_autoptr(GStrvBuilder) command = kq_child_command("up", groups);
    return start_unless_running(queue, cli, command, err);
}

bool kq_local_broker_start(kq_local_queue *queue, kq_cli *cli, kq_error *err)
{
    g_autofree char *journal = kq_journal_folder(cli->dir);
    g_autoptr(GStrvBuilder) command = kq_child_command("broker", (const kq_option *const[]){NULL});
    return !g_file_test(journal, G_FILE_TEST_IS_DIR) ||
           start_unless_running(queue, cli, command, err);
}

void kq_local_queue_stop(kq_local_queue *queue)
{
    if (queue->pid) {
        kill(queue->pid, SIGTERM);
        await_exit(queue);
    }
    if (queue->lock_fd)
        close(queue->lock_fd);
    queue->lock_fd = 0;
}
