# The Python package, which pip builds, and its tests.

python_sources = \
	python/MANIFEST.in \
	python/pyproject.toml \
	python/setup.py \
	$(addprefix python/native/,cryptoki.h gpuhsm.h native.c) \
	$(addprefix python/gpuhsm/,__init__.py _algorithms.py _errors.py _gather.py _key.py _login.py _module.py \
		_native.pyi _pin.py _signer.py _token.py _uri.py py.typed)
EXTRA_DIST += $(python_sources) tests/bench/python.py \
	$(addprefix tests/clients/python/,batching.py logins.py signing.py stub_module.c support.py)

test_scripts += tests/clients/python/package.sh

# The package and PyJWT, for make gpu-evidence. If pip fails, only that one part of the evidence does.
# PYTHON_VERSION is the GPU host's, where it differs from this machine's.
.PHONY: python-site clean-python-site
python-site: clean-python-site
	cp -RL $(srcdir)/python $@.source && chmod -R u+w $@.source
	-python3 -m pip install --quiet --target $@ ./$@.source
	-python3 -m pip install --quiet --target $@ --only-binary :all: $(PYTHON_VERSION:%=--python-version %) 'PyJWT[crypto]'
clean-python-site:
	rm -rf python-site python-site.source
mostlyclean-local: clean-python-site
