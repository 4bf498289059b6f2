import tenloom as tl

from .device import register
from .programs import PROGRAMS
from .simulator import simulate

target = register()
for program in PROGRAMS:
    function, arrays = program(target)
    built = function if isinstance(function, tl.Model) else function.build(*arrays)
    print(
        f"{program.__name__}: {simulate(function, *arrays)[1]}",
        tl.explain_device(built),
        "",
        sep="\n",
    )
