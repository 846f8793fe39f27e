#include "tools/monitor/http.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tools/cli/overview.h"
#include "tools/monitor/metrics.h"

#define LOOPBACK "127.0.0.1"
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define METRICS_TEXT "text/plain; version=0.0.4; charset=utf-8"

enum {
    BROKER_PATIENCE_MS = 2000,
    IDLE_SECONDS = 30,
    MAX_HEADER_BYTES = 16384,
    BACKLOG = 64
};

struct kq_http {
    struct event_base *events;
    struct evhttp *server;
    char *url;
    int stop_fd;
    GThread *thread;
    kq_cli broker; /* the thread's own connection */
};

static void respond(struct evhttp_request *request, int code, const char *type, const char *body)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body, strlen(body));
    evhttp_send_reply(request, code, NULL, NULL);
}

static void respond_in_words(struct evhttp_request *request, int code, const char *words)
{
    g_autofree char *line = g_strconcat(words, "\n", NULL);
    respond(request, code, PLAIN_TEXT, line);
}

static void serve_metrics(struct evhttp_request *request, void *data)
{
    kq_cli *broker = data;
    kq_error err;
    kq_cli_begin(broker, "meters");
    json_auto_t *meters = kq_cli_ask_json(broker, &err);
    if (!meters) {
        respond_in_words(request, HTTP_SERVUNAVAIL, err.message);
        return;
    }
    json_object_set_new(meters, "disk_free_bytes",
                        kq_json_of_number(kq_disk_free_bytes(broker->dir), true));
    g_autofree char *text = kq_metrics_format(meters);
    respond(request, HTTP_OK, METRICS_TEXT, text);
}

static void serve_health(struct evhttp_request *request, void *broker)
{
    kq_error err;
    json_auto_t *status = kq_cli_fetch_status(broker, &err);
    const char *problem = status ? kq_text_at(status, "problem") : err.message;
    respond_in_words(request, problem ? HTTP_SERVUNAVAIL : HTTP_OK, problem ? problem : "ok");
}

static void serve_other(struct evhttp_request *request, void *data G_GNUC_UNUSED)
{
    respond_in_words(request, HTTP_NOTFOUND, "expected /metrics or /health");
}

static char *url_of(int fd)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return g_strdup_printf(strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

static struct addrinfo *resolve(const char *address, kq_error *err)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    g_autofree char *host = g_strndup(address, colon ? colon - address : 0);
    g_strstrip(g_strdelimit(host, "[]", ' '));
    struct addrinfo *found = NULL;
    if (!g_ascii_string_to_unsigned(port, 10, 0, UINT16_MAX, NULL, NULL)) {
        kq_error_set(err, KQ_ERR_INVALID, "expected PORT or HOST:PORT, got \"%s\"", address);
        return NULL;
    }
    int failure = getaddrinfo(*host ? host : LOOPBACK, port,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        kq_error_set(err, KQ_ERR_INVALID, "%s: %s", host, gai_strerror(failure));
    return found;
}

static bool listen_on(kq_http *http, const char *address, kq_error *err)
{
    const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    struct addrinfo *found = resolve(address, err);
    if (!found)
        return false;
    struct evconnlistener *listener = evconnlistener_new_bind(
        http->events, NULL, NULL, flags, BACKLOG, found->ai_addr, (int)found->ai_addrlen);
    if (listener) {
        evhttp_bind_listener(http->server, listener);
        http->url = url_of(evconnlistener_get_fd(listener));
    } else {
        kq_error_set_errno(err, "listen on %s", address);
    }
    freeaddrinfo(found);
    return listener != NULL;
}

kq_http *kq_http_open(const char *address, kq_error *err)
{
    kq_http *http = g_new0(kq_http, 1);
    http->stop_fd = eventfd(0, EFD_CLOEXEC);
    http->events = event_base_new();
    http->server = evhttp_new(http->events);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_timeout(http->server, IDLE_SECONDS);
    evhttp_set_cb(http->server, "/metrics", serve_metrics, &http->broker);
    evhttp_set_cb(http->server, "/health", serve_health, &http->broker);
    evhttp_set_gencb(http->server, serve_other, NULL);
    if (listen_on(http, address, err))
        return http;
    kq_http_close(http);
    return NULL;
}

void kq_http_close(kq_http *http)
{
    if (!http)
        return;
    eventfd_write(http->stop_fd, 1);
    g_clear_pointer(&http->thread, g_thread_join);
    evhttp_free(http->server);
    event_base_free(http->events);
    kq_cli_clear(&http->broker);
    close(http->stop_fd);
    g_free(http->url);
    g_free(http);
}

const char *kq_http_url(const kq_http *http)
{
    return http->url;
}

static void stop(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *events)
{
    event_base_loopbreak(events);
}

/* With its signals blocked, a scraper that hangs up cannot end the process by SIGPIPE. */
static void *serve(void *data)
{
    kq_http *http = data;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    event_base_once(http->events, http->stop_fd, EV_READ, stop, http->events, NULL);
    event_base_dispatch(http->events);
    return NULL;
}

void kq_http_start(kq_http *http, const char *endpoint, const char *dir)
{
    http->broker = (kq_cli){
        .dir = g_strdup(dir), .endpoint = g_strdup(endpoint), .patience_ms = BROKER_PATIENCE_MS};
    http->thread = g_thread_new("kernq-http", serve, http);
}
