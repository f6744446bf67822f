from streamapp import DependencyDown


async def provision(dependency):
    for finding in await dependency.survey():
        if finding.state == "missing":
            await finding.create()


async def is_up(dependency):
    try:
        await dependency.survey()
    except DependencyDown:
        return False
    return True
