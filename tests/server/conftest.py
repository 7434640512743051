from tests.mesh.fixtures import mesh, scripted_mesh  # noqa: F401
