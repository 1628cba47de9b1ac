// Preact with tagged templates. Whatever is put into a template becomes text, never markup.
export * from "../vendor/htm/standalone.module.js";
