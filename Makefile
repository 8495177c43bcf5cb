# Every target installs what it needs into .env/, and touches nothing else but system libraries.

ENV := .env
VENV := $(ENV)/$(or $(ROS_DISTRO),plain)
PYTHON := $(VENV)/bin/python
UV := $(ENV)/uv/bin/uv
LIBRARIES := libegl1 libgl1 libgomp1 libusb-1.0-0
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(AS_ROOT) sh -c 'apt-get update -qq && apt-get install -y -qq "$$@"' apt
HAS_GPU := $(wildcard /dev/nvidiactl)
ONNX := $(if $(HAS_GPU),onnx-gpu,onnx)
COMMA := ,
# With no GPU, the tests only compile the kernels, which needs no cuDNN.
CUDA := $(if $(HAS_GPU),--editable '.[cuda12]','cupy-cuda12x>=13.6' nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12)

.PHONY: demo test test-oldest lint benchmark libraries

demo: $(VENV)/.product
	$(VENV)/bin/lidar-detection demo --out out/demo --overwrite

# The second ROS 2 and test-oldest take the simulated scans, so that both kinds are tested.
test: $(VENV)/.development
ifdef ROS_DISTRO
	$(PYTHON) -m pytest
else
	$(PYTHON) -m pytest --ignore test/ros
	$(PYTHON) tools/ros_runtime.py jazzy $(PYTHON) -m pytest test/ros
	LIDAR_SIMULATED=1 $(PYTHON) tools/ros_runtime.py humble $(PYTHON) -m pytest test/ros
endif

# The library on the oldest Python and NumPy that it supports.
test-oldest: | $(UV) libraries
	PYENV_VERSION=3.10 $(UV) venv --quiet --allow-existing --python 3.10 $(ENV)/oldest
	$(UV) pip install --quiet --compile-bytecode --python $(ENV)/oldest --editable '.[$(ONNX),suite,test]' $(CUDA) 'numpy==1.26.*'
	LIDAR_SIMULATED=1 $(ENV)/oldest/bin/python -m pytest --ignore test/ros --ignore test/test_install.py

lint: $(VENV)/.development
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

benchmark: $(VENV)/.development
	$(PYTHON) $(if $(ROS_DISTRO),,tools/ros_runtime.py jazzy $(PYTHON)) -m benchmarks $(SECTIONS)

$(UV):
	mkdir -p $(ENV) && touch $(ENV)/COLCON_IGNORE
	python3 -m pip --version >/dev/null 2>&1 || $(APT_INSTALL) python3-pip
	python3 -m pip install --quiet --target $(ENV)/uv uv

# A sourced ROS 2 was built for the system's Python and NumPy 1.
$(VENV)/.product: setup.py | $(UV) libraries
	$(UV) venv --quiet --allow-existing $(if $(ROS_DISTRO),--system-site-packages --python /usr/bin/python3) $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(PYTHON) --editable '.[suite,$(ONNX)$(if $(HAS_GPU),$(COMMA)cuda12)]' $(if $(ROS_DISTRO),'numpy<2')
	touch $@

$(VENV)/.development: $(VENV)/.product tools/requirements.txt
	$(UV) pip install --quiet --compile-bytecode --python $(PYTHON) --editable '.[$(ONNX),suite,test]' $(CUDA) --requirement tools/requirements.txt $(if $(ROS_DISTRO),'numpy<2')
	touch $@

# Open3D loads these even where it draws nothing.
libraries:
	@if command -v dpkg >/dev/null && ! dpkg --status $(LIBRARIES) >/dev/null 2>&1; then \
		$(APT_INSTALL) $(LIBRARIES); \
	fi
