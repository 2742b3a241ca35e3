# The man pages. Each is also installed, as a link, under every other name in its NAME section.

MANDIR ?= $(PREFIX)/share/man

MAN_PAGES := $(wildcard docs/man/*.[1-8])

man_directory = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(1)))
man_names = $(shell sed -n '/^\.SH NAME/,/\\-/{/^\./d; s/\\-.*//; s/,/ /g; p}' $(1))
man_links = $(filter-out $(notdir $(1)),$(addsuffix $(suffix $(1)),$(call man_names,$(1))))

define install_page
	install -D -m 644 -t '$(call man_directory,$(1))' $(1)
	for link in $(call man_links,$(1)); do \
		ln -sf $(notdir $(1)) '$(call man_directory,$(1))'/$$link || exit; \
	done

endef

install: install-man

install-man:
	$(foreach page,$(MAN_PAGES),$(call install_page,$(page)))

uninstall: uninstall-man

uninstall-man:
	$(RM) $(foreach page,$(MAN_PAGES),$(foreach name,$(notdir $(page)) \
		$(call man_links,$(page)),'$(call man_directory,$(page))/$(name)'))

.PHONY: install-man uninstall-man
