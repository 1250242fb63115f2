//! Our buttons, selects and modal: rendering them, and reading them back.
