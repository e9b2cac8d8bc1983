"""nginx with Nchan, tuned for these workloads, on a free loopback port."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template

from servers.programs import Failed, Flags, running

MISSING = "this part needs Nchan: apt-get install nginx libnginx-mod-nchan"

CONFIGURATION = Template("""
load_module $module;
daemon off;
pid pid;
# The other core is the bench's.
worker_processes 1;
worker_rlimit_nofile $connections;
events {
    worker_connections $connections;
    multi_accept on;
}
http {
    # The default of 4k makes each parked poll larger.
    request_pool_size 1k;
    # Nothing that longhold is spared: no log, no banner, no closing of busy connections.
    access_log off;
    server_tokens off;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    $temporary_paths

    server {
        listen 127.0.0.1:$port backlog=65535;
        nchan_message_buffer_length 100000;
        nchan_subscriber_first_message oldest;
        nchan_subscriber_timeout 50s;

        location ~ ^/publish/(.*) {
            nchan_channel_id $$1;
            nchan_publisher http;
        }
        location ~ ^/wait/(.*) {
            nchan_channel_id $$1;
            nchan_subscriber longpoll;
        }
        location ~ ^/all/(.*) {
            nchan_channel_id $$1;
            nchan_subscriber longpoll;
            nchan_longpoll_multipart_response on;
        }
        location ~ ^/now/(.*) {
            nchan_channel_id $$1;
            nchan_subscriber intervalpoll;
        }
    }
    nchan_shared_memory_size 1024m;
}
""")


@contextmanager
def nchan(connections: int) -> Iterator[Flags]:
    """Yields the flags that aim the bench at it."""
    nginx, module = find_nginx()
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    kinds = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
    text = CONFIGURATION.substitute(
        module=module,
        port=port,
        connections=connections,
        temporary_paths=" ".join(f"{kind}_temp_path spool;" for kind in kinds),
    )
    with tempfile.TemporaryDirectory() as folder:
        # Under root, the worker runs as another user.
        Path(folder).chmod(0o711)
        Path(folder, "nginx.conf").write_text(text)
        with running([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as master:
            master.wait_until(master.children)
            pids = ",".join(map(str, [master.process.pid, *master.children()]))
            yield ["--dialect", "nchan", "--url", f"http://127.0.0.1:{port}", "--pid", pids]


def find_nginx() -> tuple[str, Path]:
    nginx = shutil.which("nginx", path=os.environ.get("PATH", "") + ":/usr/sbin")
    if nginx is None:
        raise Failed(MISSING)
    build = subprocess.run([nginx, "-V"], capture_output=True, text=True).stderr
    folder = re.search(r"--modules-path=(\S+)", build)
    module = Path(folder[1] if folder else "/usr/lib/nginx/modules", "ngx_nchan_module.so")
    if not module.exists():
        raise Failed(MISSING)
    return nginx, module
