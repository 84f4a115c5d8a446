"""An SMTP server on loopback, with scripted rejections."""

import socketserver
import threading
from contextlib import contextmanager


class SMTPServer(socketserver.ThreadingTCPServer):
    """`statuses[command, recipient]` is a rejection's status, or None to drop the connection."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SMTPHandler)
        self.statuses = {}
        self.attempted_recipients = []
        self.accepted_recipients = []


class SMTPHandler(socketserver.StreamRequestHandler):
    def handle(self):
        recipient = ""
        self.wfile.write(b"220 Ready\r\n")
        for line in self.rfile:
            command = line[:4].decode().upper()
            if command == "RCPT":
                recipient = line.decode().partition("<")[2].partition(">")[0]
                self.server.attempted_recipients.append(recipient)
            elif command == "DATA":
                self.wfile.write(b"354 Continue\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
            status = self.server.statuses.get((command, recipient), 250)
            if status is None:
                return
            if (command, status) == ("DATA", 250):
                self.server.accepted_recipients.append(recipient)
            self.wfile.write(f"{status} Scripted\r\n".encode())


@contextmanager
def run_smtp_server(settings):
    with SMTPServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        settings.HAS_MAIL = True
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
        try:
            yield server
        finally:
            server.shutdown()
