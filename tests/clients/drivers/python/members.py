"""What the members of groups share, whichever client runs them."""

import os
import sys
import threading
import traceback

HEARTBEAT_INTERVAL_MS = 200
COMMIT_INTERVAL_MS = 300


class Member:
    def __init__(self, name, group, subscription, protocol, session_ms, membership):
        self.name = name
        self.group = group
        self.subscription = subscription
        self.protocol = protocol
        self.session_ms = int(session_ms)
        self.is_static = membership == "static"
        self.is_leaving = False

    def report(self, event, partitions):
        self.say(event, *(f"{it.topic}:{it.partition}" for it in partitions))

    def report_read(self, topic, partition, offset):
        self.say("read", f"{topic}:{partition}", str(offset))

    def say(self, *words):
        os.write(sys.stdout.fileno(), f"{self.name} {' '.join(words)}\n".encode())


def serve_members(run_member):
    """The `members` command. Calls `run_member` on a thread for each that joins."""

    def run(member):
        run_member(member)
        member.say("left")

    def fail(failure):
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    threading.excepthook = fail
    members = {}
    for line in sys.stdin:
        step, name, *rest = line.split()
        if step == "join":
            members[name] = Member(name, *rest)
            threading.Thread(target=run, args=[members[name]], daemon=True).start()
        else:
            members.pop(name).is_leaving = True
