"""Cases run in a second process, so a crash or a hang is a failure like any other."""

import multiprocessing

from fuzz.cases import Failure


def serve(pipe, find):
    while True:
        pipe.send(find(*pipe.recv()))


class Worker:
    """Finds outcomes in a child process, which is replaced when it dies or takes too long."""

    def __init__(self, find, patience):
        self.find, self.patience, self.child, self.pipe = find, patience, None, None

    def outcome(self, *case):
        if self.child is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.child = multiprocessing.get_context("fork").Process(
                target=serve, args=[theirs, self.find]
            )
            self.child.daemon = True
            self.child.start()
            theirs.close()
        self.pipe.send(case)
        try:
            if self.pipe.poll(self.patience):
                return self.pipe.recv()
            kind = "too slow"
        except EOFError:
            kind = "crash"
        self.close()
        return Failure(kind)

    def close(self):
        if self.child:
            self.child.kill()
        self.child = None
