from glob import glob
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "lidar_detection_py"
NOT_JETSON = "'tegra' not in platform_release"  # JetPack has a cuDNN that is built for its GPU
manifest = ElementTree.parse("package.xml")

setup(
    name=NAME,
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["*.cu", "*.cuh", "*.html", "py.typed", "starter/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    install_requires=[
        "laspy[lazrs,pyproj]>=2.5",
        "matplotlib>=3.6",
        "lz4",
        "mcap>=1.1",
        "numba>=0.59",
        "numpy>=1.26",
        "open3d-cpu>=0.19; platform_machine == 'x86_64' and sys_platform == 'linux'",
        "open3d>=0.18; platform_machine != 'x86_64' or sys_platform != 'linux'",
        "plyfile>=1.0",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11",
        "scipy>=1.11",
        "zstandard>=0.18",
    ],
    extras_require={
        "cuda12": [
            "cuda-pathfinder>=1.8",
            "cupy-cuda12x>=13.6",
            "nvidia-cuda-nvrtc-cu12",
            "nvidia-cuda-runtime-cu12",
            f"nvidia-cudnn-cu12>=9.5,<10; {NOT_JETSON}",
        ],
        "cuda13": [
            "cuda-pathfinder>=1.8",
            "cupy-cuda13x>=13.6",
            "nvidia-cuda-nvrtc==13.*",
            "nvidia-cuda-runtime==13.*",
            f"nvidia-cudnn-cu13>=9.19,<10; {NOT_JETSON}",
        ],
        "onnx": ["huggingface_hub", "onnx>=1.15", "onnxruntime>=1.18"],
        "onnx-gpu": [
            "huggingface_hub",
            "onnx>=1.15",
            # From 1.27 on, it is built for CUDA 13. A Jetson takes NVIDIA's own build.
            "onnxruntime-gpu[cuda,cudnn]>=1.21,<1.27; platform_machine != 'aarch64'",
        ],
        "suite": ["cryptography", "distributed>=2024.8"],
        "test": ["evo", "kiss-icp", "onnx", "pypatchworkpp", "pytest", "shapely>=2", "small_gicp"],
    },
    entry_points={
        "console_scripts": [
            f"detector_node = {NAME}.ros.detector_node:main",
            f"localizer_node = {NAME}.ros.localizer_node:main",
            f"perception_node = {NAME}.ros.perception_node:main",
            f"view_node = {NAME}.ros.view_node:main",
            f"write_demo_map = {NAME}.ros.demo_map:main",
            f"player_node = {NAME}.ros.player_node:main",
            f"lidar-detection = {NAME}.cli:main",
        ]
    },
    zip_safe=False,
)
