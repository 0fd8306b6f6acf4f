# One exchange for each tool, model-written in the form that `call --save` gives it. No real service was called.
- tool: maps_geocode
  tags: [recorded]
  arguments: {address: 1 Harbour Road}
  upstream: &place
    when: {method: GET, path: /maps/api/geocode/json}
    body:
      status: OK
      results:
        - formatted_address: 1 Harbour Road, Exampleton
          place_id: harbour1
          geometry: {location: {lat: 51.25, lng: -2.5}}
          address_components: [{long_name: Exampleton, short_name: Exampleton, types: [locality]}]
- tool: maps_reverse_geocode
  tags: [recorded]
  arguments: {latitude: 51.25, longitude: -2.5}
  upstream: *place
- tool: maps_search_places
  tags: [recorded]
  arguments: {query: bakery}
  upstream:
    when: {method: GET, path: /maps/api/place/textsearch/json}
    body:
      status: OK
      results:
        - {name: Crumbs, formatted_address: 4 Mill Lane, place_id: crumbs4, rating: 4.5, types: [bakery],
           geometry: {location: {lat: 51.5, lng: -2.25}}}
        - {name: The Loaf, formatted_address: 9 High Street, place_id: loaf9, rating: 4, types: [bakery, cafe],
           geometry: {location: {lat: 51.75, lng: -2.75}}}
- tool: maps_place_details
  tags: [recorded]
  arguments: {place_id: crumbs4}
  upstream:
    when: {method: GET, path: /maps/api/place/details/json}
    body:
      status: OK
      result: {name: Crumbs, formatted_address: 4 Mill Lane, geometry: {location: {lat: 51.5, lng: -2.25}},
               formatted_phone_number: 555 0100, website: "https://crumbs.example.com", rating: 4.5,
               reviews: [{rating: 5, text: Good bread.}], opening_hours: {open_now: true}}
- tool: maps_distance_matrix
  tags: [recorded]
  arguments: {origins: [4 Mill Lane], destinations: [9 High Street]}
  upstream:
    when: {method: GET, path: /maps/api/distancematrix/json}
    body:
      status: OK
      origin_addresses: ["4 Mill Lane, Exampleton"]
      destination_addresses: ["9 High Street, Exampleton"]
      rows: [{elements: [{status: OK, duration: {text: 4 mins, value: 240}, distance: {text: 2 km, value: 2000}}]}]
- tool: maps_elevation
  tags: [recorded]
  arguments: {locations: [{latitude: 51.25, longitude: -2.5}]}
  upstream:
    when: {method: GET, path: /maps/api/elevation/json}
    body: {status: OK, results: [{elevation: 82.5, location: {lat: 51.25, lng: -2.5}, resolution: 9.5}]}
- tool: maps_directions
  tags: [recorded]
  arguments: {origin: 4 Mill Lane, destination: 9 High Street}
  upstream:
    when: {method: GET, path: /maps/api/directions/json}
    body:
      status: OK
      routes:
        - summary: Mill Lane
          legs:
            - distance: {text: 2 km, value: 2000}
              duration: {text: 4 mins, value: 240}
              steps:
                - {html_instructions: Head north, travel_mode: DRIVING,
                   distance: {text: 2 km, value: 2000}, duration: {text: 4 mins, value: 240}}
