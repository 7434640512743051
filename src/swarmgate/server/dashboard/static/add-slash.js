// Behind a proxy, the page's relative URLs stay under the prefix only if its own path ends in a slash.
if (!location.pathname.endsWith("/")) {
  location.replace(`${location.origin}${location.pathname}/${location.search}${location.hash}`);
}
