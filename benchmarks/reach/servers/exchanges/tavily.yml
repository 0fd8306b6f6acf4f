# One exchange for each tool, model-written in the form that `call --save` gives it. No real service was called.
- tool: tavily-search
  tags: [recorded]
  arguments: {query: sourdough starter, include_images: true, include_image_descriptions: true}
  upstream:
    when: {method: POST, path: /search}
    body:
      query: sourdough starter
      answer: null
      images: [{url: "https://bread.example.com/jar.jpg", description: A jar of starter}]
      results:
        - {title: Making a starter, url: "https://bread.example.com/starter", content: Mix flour and water., score: 0.91, raw_content: null}
        - {title: Feeding times, url: "https://bake.example.org/feed", content: Feed it once a day., score: 0.74, raw_content: null}
      response_time: 1.2
- tool: tavily-extract
  tags: [recorded]
  arguments: {urls: ["https://bread.example.com/starter"]}
  upstream:
    when: {method: POST, path: /extract}
    body:
      results: [{url: "https://bread.example.com/starter", raw_content: Mix flour and water. Wait a week., images: []}]
      failed_results: []
      response_time: 0.4
- tool: tavily-crawl
  tags: [recorded]
  arguments: {url: "https://bread.example.com"}
  upstream:
    when: {method: POST, path: /crawl}
    body:
      base_url: https://bread.example.com
      results:
        - {url: "https://bread.example.com/starter", raw_content: Mix flour and water. Wait a week.}
        - {url: "https://bread.example.com/about", raw_content: We bake every morning.}
      response_time: 2.5
- tool: tavily-map
  tags: [recorded]
  arguments: {url: "https://bread.example.com"}
  upstream:
    when: {method: POST, path: /map}
    body:
      base_url: https://bread.example.com
      results: ["https://bread.example.com/starter", "https://bread.example.com/about"]
      response_time: 0.8
