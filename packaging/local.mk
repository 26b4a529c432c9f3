# What makes an installed copy easy to find: for p11-kit, the dynamic linker, man, bash and systemd.

dist_man_MANS += man/gpuhsm.1 man/gpuhsm.conf.5 man/libgpuhsm.7 man/gpuhsmd.8

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = completion/gpuhsm

# systemd reads these under both /usr and /usr/local.
systemdunitdir = $(prefix)/lib/systemd/system
dist_systemdunit_DATA = packaging/gpuhsmd.socket
dist_pkgdata_DATA = packaging/network.conf
service_file = $(DESTDIR)$(systemdunitdir)/gpuhsmd.service
sysusers_file = $(DESTDIR)$(prefix)/lib/sysusers.d/gpuhsm.conf
EXTRA_DIST += packaging/gpuhsm.sysusers packaging/gpuhsmd.service.in

# p11-kit reads no directory under /usr/local, so both system prefixes use its own. Any other prefix may be
# unprivileged and keeps the file inside. Make decides, because `make install prefix=DIR` must count too.
is_system_prefix = $(filter /usr /usr/local,$(prefix:%/=%))
p11kitdir = $(or $(P11_KIT_DIR),$(if $(is_system_prefix),$(P11_KIT_SYSTEM_DIR)),$(datadir)/p11-kit/modules)
module_file = $(DESTDIR)$(p11kitdir)/gpuhsm.module
manual_folders = docs/guide docs/reference docs/internals
manual_top = README.md CHANGELOG.md CONTRIBUTING.md
manual_pages = $(patsubst $(srcdir)/%,%,$(wildcard $(manual_folders:%=$(srcdir)/%/*.*)))

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(p11kitdir)' $(manual_folders:%='$(DESTDIR)$(docdir)/%')
	printf '%s\n' '# Registers gpuhsm with p11-kit; see pkcs11.conf(5) and libgpuhsm(7).' \
		'module: $(libdir)/libgpuhsm.so' >'$(module_file)'
	$(MKDIR_P) '$(DESTDIR)$(systemdunitdir)' '$(DESTDIR)$(prefix)/lib/sysusers.d'
	sed 's|[@]bindir@|$(bindir)|' $(srcdir)/packaging/gpuhsmd.service.in >'$(service_file)'
	chmod 644 '$(module_file)' '$(service_file)'
	$(INSTALL_DATA) $(srcdir)/packaging/gpuhsm.sysusers '$(sysusers_file)'
	$(INSTALL_DATA) $(manual_top:%=$(srcdir)/%) '$(DESTDIR)$(docdir)'
	for folder in $(manual_folders); do \
		$(INSTALL_DATA) $(srcdir)/$$folder/*.* '$(DESTDIR)$(docdir)'/$$folder || exit; \
	done

uninstall-local:
	rm -f '$(module_file)' '$(service_file)' '$(sysusers_file)'
	rm -f $(patsubst %,'$(DESTDIR)$(docdir)/%',$(manual_top) $(manual_pages))

# The dynamic linker sees /usr/local/lib only through its cache, which libtool leaves as it was.
install-exec-hook uninstall-hook:
	$(if $(DESTDIR),,$(if $(is_system_prefix),PATH="$$PATH:/sbin" ldconfig || echo 'Run ldconfig as root.' >&2))

EXTRA_DIST += packaging/container/Containerfile packaging/container/pod.yaml
EXTRA_DIST += debian/changelog debian/control debian/rules debian/source/format
