"""The tool that trains the starter model. Its ray caster needs a GPU, and the rest PyTorch."""

import numpy as np
import pytest
from starter_training import layout, library, people, vehicles, views

from lidar_detection_py.detection import Detector, Pillarizer
from lidar_detection_py.detection.models import STARTER


@pytest.mark.parametrize("maker", library.COUNTS, ids=lambda maker: maker.__name__)
def test_each_shape_is_finite(maker, rng):
    for _ in range(10):
        made = maker(rng)
        assert np.isfinite(made.parts["to_unit"]).all()
        assert (made.size > 0).all()


@pytest.mark.parametrize(
    ("maker", "usual"),
    [
        (vehicles.car, (4.5, 1.9, 1.6)),
        (people.pedestrian, (0.7, 0.65, 1.75)),
        (people.cyclist, (1.8, 0.65, 1.75)),
    ],
)
def test_road_users_have_their_usual_sizes(maker, usual, rng):
    sizes = [maker(rng).size for _ in range(40)]
    np.testing.assert_allclose(np.median(sizes, axis=0), usual, rtol=0.15)


def test_torch_goes_on_from_the_shipped_weights(street):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    from starter_training.networks import Model

    detector = Detector.load("starter", "cpu")
    model = Model(detector.config).eval()
    model.load(STARTER)
    pillars = Pillarizer(detector.config, "cpu")(street)
    features = torch.from_numpy(pillars.features)
    is_used = features.any(dim=2)
    with torch.no_grad():
        encoded = model.encoder.packed(features[is_used], is_used.sum(dim=1))
        heatmap, *_ = model.head(torch.from_numpy(pillars.scatter(encoded.numpy())))
    np.testing.assert_allclose(heatmap, detector.network(pillars)["heatmap"], atol=0.01)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_cuda_renders_points_at_the_labelled_cars(cupy, rng):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    from starter_training.render import Renderer

    config = Detector.load("starter", "cpu").config
    shapes = library.Library(0, share=0.005)
    batch = next(views.batches(rng, shapes, 32, config.voxel_size[0]))
    renderer = Renderer(config, shapes.parts, 32, "cuda")
    renderer.render(*(torch.from_numpy(array.view(np.uint8)) for array in batch))

    occupied = torch.zeros(renderer.cells + 1, device="cuda")
    occupied[renderer.cell_of_pillar] = 1
    occupied = occupied[:-1].view(32, layout.CROP, layout.CROP)
    has_points_near = torch.nn.functional.max_pool2d(occupied, 21, 2, 10) > 0
    is_centre = renderer.targets[..., 0] == 1
    assert is_centre.sum() > 50
    assert has_points_near[is_centre].float().mean() > 0.98
